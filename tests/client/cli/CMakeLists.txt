gcoffload_test(compare_test SOURCES compare_test.cc LINK test_process nlohmann_json::nlohmann_json
               NEEDS gcoffloadd gcoffload_cli libgc_features
               LABEL compare)
get_directory_property(java_paths DIRECTORY ../bindings/hotspot DEFINITION java_paths)
target_include_directories(compare_test PRIVATE ${PROJECT_SOURCE_DIR}/client/include)
target_compile_definitions(compare_test PRIVATE ${java_paths})
