find_path(GCOFFLOAD_LIBGC_HEADERS gc/gc_mark.h REQUIRED)

# It does not link libgc, as it is preloaded into programs that have none.
add_library(gcoffload_libgc MODULE
  adapter.cc arena.cc arena_space.cc block_map.cc concurrent_mark.cc connection.cc discovery.cc
  filling_chunks.cc forecast.cc interpose.cc interpose_system.cc libgc.cc mark_mirror.cc pacer.cc
  postponement.cc relay.cc root_sender.cc round_pause.cc round_verifier.cc rounds.cc second_mark.cc
  stopped_mark.cc)
gcoffload_configure(gcoffload_libgc)
target_link_libraries(gcoffload_libgc PRIVATE gcoffload_binding gcoffload ${CMAKE_DL_LIBS})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(gcoffload_libgc PRIVATE LINKER:-z,now LINKER:--version-script=${exports})
gcoffload_own_runtime(gcoffload_libgc)
set_target_properties(gcoffload_libgc PROPERTIES OUTPUT_NAME gcoffload-libgc LINK_DEPENDS ${exports})
