find_library(GCOFFLOAD_LIBGC_FILE gc REQUIRED)

set(programs libgc_by_dlopen libgc_global_new)
gcoffload_program(libgc_by_dlopen SOURCES libgc_by_dlopen.c LINK ${CMAKE_DL_LIBS})
gcoffload_program(libgc_global_new SOURCES libgc_global_new.cc LINK gccpp gc)
foreach(name libgc_features libgc_hazards libgc_memory libgc_mutators libgc_random libgc_shapes)
  gcoffload_program(${name} SOURCES ${name}.c LINK gc Threads::Threads)
  list(APPEND programs ${name})
endforeach()
foreach(name lose_a_mark round_faults)
  add_library(${name} MODULE ${name}.cc)
  target_link_libraries(${name} PRIVATE gcoffload)
  list(APPEND programs ${name})
endforeach()
set_target_properties(${programs} PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

gcoffload_test(runtimes_test
               SOURCES concurrent_mark_test.cc exec_test.cc hazards_test.cc no_harm_test.cc
               LINK gcoffload test_process nlohmann_json::nlohmann_json
               NEEDS gcoffloadd gcoffloadd_emulated gcoffload_cli forbid ${programs}
               LABEL runtimes)
target_compile_definitions(runtimes_test PRIVATE GCOFFLOAD_LIBGC_FILE="${GCOFFLOAD_LIBGC_FILE}")
add_subdirectory(bench)
