gcoffload_test(client_test SOURCES conformance_test.cc api_test.cc fallback_test.cc
               cost_test.cc session_test.cc stall_test.cc
               LINK test_client test_small_vm nlohmann_json::nlohmann_json
               NEEDS gcoffloadd gcoffloadd_emulated gcoffload_cli LABEL client)
gcoffload_test(concurrent_test
               SOURCES cancel_test.cc churning_vm.cc concurrent_marking_test.cc written_test.cc
               LINK test_process test_small_vm NEEDS gcoffloadd gcoffloadd_emulated gcoffload_cli
               LABEL client)
gcoffload_test(replay_test SOURCES replay_test.cc LINK gcoffload_replay test_process
               NEEDS gcoffloadd gcoffloadd_emulated gcoffload_cli LABEL replay)
# The sanitizers need malloc for themselves.
if(NOT GCOFFLOAD_SANITIZE)
  gcoffload_test(pause_test SOURCES pause_test.cc LINK test_client NEEDS gcoffloadd LABEL client)
endif()
