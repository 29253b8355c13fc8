# What `./run gpu-bundle` takes to a GPU host to measure it. The tests share its runtimes.
file(GLOB debian_jdk /usr/lib/jvm/java-17-openjdk-*/bin)
find_program(GCOFFLOAD_JAVA java HINTS ${debian_jdk} REQUIRED)
find_program(GCOFFLOAD_JAVAC javac HINTS ${debian_jdk} REQUIRED)
set(classes ${PROJECT_BINARY_DIR}/tests/gpu-classes)
add_custom_command(OUTPUT ${classes}/Resident.class
  COMMAND ${GCOFFLOAD_JAVAC} --release 17 -d ${classes} ${CMAKE_CURRENT_SOURCE_DIR}/Resident.java
  DEPENDS Resident.java)
add_custom_target(java_resident DEPENDS ${classes}/Resident.class)
gcoffload_program(libgc_resident SOURCES libgc_resident.c LINK gc)
set_target_properties(libgc_resident PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
gcoffload_library(test_live_runtime SOURCES live_runtime.cc LINK test_process nlohmann_json::nlohmann_json)
target_compile_options(test_live_runtime PRIVATE -O0)
add_dependencies(test_live_runtime java_resident libgc_resident)

gcoffload_program(gpu_bench SOURCES main.cc engine_survey.cc link_limits.cc runtime_survey.cc
                                    ../../bench/peers.cc
                  LINK gcoffload_replay gcoffload_gpu test_live_runtime test_simt gc)
target_compile_definitions(gpu_bench PRIVATE GCOFFLOAD_BINARY_DIR="${PROJECT_BINARY_DIR}"
                                             GCOFFLOAD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
set_target_properties(gpu_bench PROPERTIES EXCLUDE_FROM_ALL ON
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
