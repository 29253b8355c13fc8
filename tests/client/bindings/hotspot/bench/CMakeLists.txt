gcoffload_program(java_bench SOURCES java_bench.cc LINK test_process nlohmann_json::nlohmann_json)
target_compile_options(java_bench PRIVATE -O0)
target_compile_definitions(java_bench PRIVATE GCOFFLOAD_BINARY_DIR="${PROJECT_BINARY_DIR}"
                           GCOFFLOAD_SOURCE_DIR="${PROJECT_SOURCE_DIR}" ${java_paths})
# Only `./run bench java` builds it.
set_target_properties(java_bench PROPERTIES EXCLUDE_FROM_ALL ON
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(java_bench gcoffloadd gcoffload_cli java_programs)
