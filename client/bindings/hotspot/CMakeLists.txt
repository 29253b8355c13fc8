# One build serves every JDK, and needs none.
add_library(gcoffload_hotspot_objects OBJECT
  agent.cc class_rows.cc described_heap.cc gpu_tracking.cc import.cc java_heap.cc marking.cc
  offload.cc reference_counts.cc snapshot.cc steward.cc verification.cc
  collectors/collector.cc
  collectors/g1/g1.cc collectors/g1/g1_heap.cc
  collectors/parallel/parallel.cc
  collectors/shenandoah/reference_update.cc collectors/shenandoah/shenandoah.cc
  collectors/shenandoah/rooted_arrays.cc collectors/shenandoah/shenandoah_heap.cc
  jvm/barrier_log.cc jvm/bitmaps.cc jvm/classes.cc jvm/hooks.cc jvm/jvm.cc jvm/libjvm.cc jvm/probe.cc
  jvm/scanning.cc jvm/terminator.cc jvm/vm_structs.cc)
gcoffload_configure(gcoffload_hotspot_objects)
target_link_libraries(gcoffload_hotspot_objects PUBLIC gcoffload_binding)

# One file that needs only the C library, so that it can be copied into any image.
find_library(GCOFFLOAD_NGHTTP2_ARCHIVE libnghttp2.a REQUIRED)
find_library(GCOFFLOAD_PROTOBUF_C_ARCHIVE libprotobuf-c.a REQUIRED)
add_library(gcoffload_hotspot MODULE own_stderr.cc
  $<TARGET_OBJECTS:gcoffload_client> $<TARGET_OBJECTS:gcoffload_proto_c>)
target_link_libraries(gcoffload_hotspot PRIVATE gcoffload_hotspot_objects gcoffload_cpu
  gcoffload_reference ${GCOFFLOAD_NGHTTP2_ARCHIVE} ${GCOFFLOAD_PROTOBUF_C_ARCHIVE})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(gcoffload_hotspot PRIVATE LINKER:-z,now LINKER:-z,nodelete
                    LINKER:--wrap=stderr LINKER:--version-script=${exports})
gcoffload_configure(gcoffload_hotspot)
gcoffload_own_runtime(gcoffload_hotspot)
set_target_properties(gcoffload_hotspot PROPERTIES OUTPUT_NAME gcoffload-hotspot
                                                   LINK_DEPENDS ${exports} SKIP_BUILD_RPATH ON)
if(NOT GCOFFLOAD_SANITIZE)
  add_subdirectory(old_glibc)
endif()

add_library(gcoffload_java_launcher MODULE launcher.c)
gcoffload_configure(gcoffload_java_launcher)
target_compile_definitions(gcoffload_java_launcher PRIVATE _GNU_SOURCE)
target_link_libraries(gcoffload_java_launcher PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(gcoffload_java_launcher PROPERTIES OUTPUT_NAME gcoffload-java-launcher)
add_dependencies(gcoffload_java_launcher gcoffload_hotspot)
