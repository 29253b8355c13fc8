gcoffload_test(daemon_test SOURCES config_test.cc protocol_test.cc lifecycle_test.cc schedule_test.cc
               LINK test_wire gcoffload_cpu nlohmann_json::nlohmann_json
               NEEDS gcoffloadd gcoffloadd_emulated gcoffload_cli LABEL daemon)
