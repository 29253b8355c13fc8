find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the product, and CI much of its time in compiling them.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)

# gcoffload_test(name SOURCES ... [LINK ...] [NEEDS targets that it runs...] [LABEL label])
# Each test case is a CTest test, labelled `label` or else `name`.
function(gcoffload_test name)
  cmake_parse_arguments(ARG "" "LABEL" "SOURCES;LINK;NEEDS" ${ARGN})
  gcoffload_program(${name} SOURCES ${ARG_SOURCES} LINK ${ARG_LINK} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_compile_definitions(${name} PRIVATE GCOFFLOAD_BINARY_DIR="${PROJECT_BINARY_DIR}"
                                             GCOFFLOAD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  if(ARG_NEEDS)
    add_dependencies(${name} ${ARG_NEEDS})
  endif()
  if(NOT ARG_LABEL)
    set(ARG_LABEL ${name})
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${ARG_LABEL} TIMEOUT 300)
endfunction()

add_subdirectory(support)
add_subdirectory(simt)
add_subdirectory(kernels)
add_subdirectory(daemon)
add_subdirectory(client)
add_subdirectory(end_to_end)
add_subdirectory(bench)
