gcoffload_program(forbid SOURCES forbid.c)
set_target_properties(forbid PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

gcoffload_test(binding_test SOURCES policy_test.cc shared_heap_test.cc LINK gcoffload_binding gcoffload
               LABEL runtimes)
