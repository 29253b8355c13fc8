gcoffload_program(runtimes_bench SOURCES pauses.cc runtimes_bench.cc
                  LINK test_process nlohmann_json::nlohmann_json)
target_compile_options(runtimes_bench PRIVATE -O0)
target_compile_definitions(runtimes_bench PRIVATE GCOFFLOAD_BINARY_DIR="${PROJECT_BINARY_DIR}"
                                                  GCOFFLOAD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
gcoffload_program(libgc_service SOURCES service.c LINK gc)
add_library(progress_gaps MODULE progress_gaps.c)
set_target_properties(runtimes_bench libgc_service progress_gaps PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(runtimes_bench gcoffloadd gcoffload_cli libgc_service libgc_shapes progress_gaps)
