file(GLOB debian_jdk /usr/lib/jvm/java-17-openjdk-*/bin)
find_program(GCOFFLOAD_JAVA java HINTS ${debian_jdk} REQUIRED)
find_program(GCOFFLOAD_JAVAC javac HINTS ${debian_jdk} REQUIRED)
file(GLOB lucene /usr/share/java/lucene-core-8*.jar)
set(classes ${PROJECT_BINARY_DIR}/tests/classes)
string(JOIN : class_path ${classes} /usr/share/java/h2.jar ${lucene})

set(sources Breathing Churn DuringClosure Heaps Moving Native Popular Programs Referents Semantics)
list(TRANSFORM sources REPLACE .+ ${CMAKE_CURRENT_SOURCE_DIR}/java/\\0.java)
list(APPEND sources ${PROJECT_SOURCE_DIR}/scripts/JavacHeap.java)
add_custom_command(OUTPUT ${classes}/Heaps.class
  COMMAND ${GCOFFLOAD_JAVAC} --release 17 -cp ${class_path} -d ${classes} ${sources}
  DEPENDS ${sources})
add_custom_target(java_programs DEPENDS ${classes}/Heaps.class)
set(java_paths GCOFFLOAD_JAVA="${GCOFFLOAD_JAVA}" GCOFFLOAD_CLASS_PATH="${class_path}")

# Nothing can come between the agent as it ships and its copy of the client library. So the faults
# bring a launcher of their own, which loads this one. With no tail call, the real one stays idle.
add_library(hotspot_unbundled MODULE)
target_link_libraries(hotspot_unbundled PRIVATE gcoffload_hotspot_objects gcoffload)
set_target_properties(hotspot_unbundled PROPERTIES OUTPUT_NAME gcoffload-hotspot)
add_library(hotspot_faults MODULE faults.cc ${PROJECT_SOURCE_DIR}/client/bindings/hotspot/launcher.c)
add_dependencies(hotspot_faults hotspot_unbundled)
gcoffload_configure(hotspot_faults)
target_compile_options(hotspot_faults PRIVATE -D_GNU_SOURCE -fno-optimize-sibling-calls)
target_include_directories(hotspot_faults PRIVATE ${PROJECT_SOURCE_DIR}/client/include)

add_library(java_native MODULE native.c)
gcoffload_configure(java_native)
gcoffload_program(java_embedder SOURCES embedder.c LINK ${CMAKE_DL_LIBS})
file(REAL_PATH ${GCOFFLOAD_JAVAC} javac)
cmake_path(SET jni NORMALIZE ${javac}/../../include)
foreach(name java_embedder java_native)
  target_include_directories(${name} SYSTEM PRIVATE ${jni} ${jni}/linux)
endforeach()
set_target_properties(hotspot_faults hotspot_unbundled java_embedder java_native PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

gcoffload_test(hotspot_test
               SOURCES agent_test.cc container_test.cc cycles_test.cc no_harm_test.cc update_test.cc
               LINK test_process gcoffload_shm nlohmann_json::nlohmann_json
               NEEDS gcoffloadd gcoffload_cli forbid hotspot_faults java_embedder java_native java_programs
               LABEL hotspot)
target_compile_definitions(hotspot_test PRIVATE ${java_paths})

add_subdirectory(bench)
