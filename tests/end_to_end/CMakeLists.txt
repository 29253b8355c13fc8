gcoffload_test(operations_test
               SOURCES admin_test.cc deploy_test.cc doctor_test.cc install_test.cc users_test.cc
               LINK test_wire gcoffload nlohmann_json::nlohmann_json
               NEEDS gcoffloadd gcoffloadd_emulated gcoffload_cli example_blocks example_vm
                     java_programs libgc_features man_pages
               LABEL operations)
gcoffload_test(soak_test SOURCES soak_test.cc LINK test_client NEEDS gcoffloadd gcoffload_cli LABEL soak)
