pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2)

# The Java agent has a copy of these too.
add_library(gcoffload_client OBJECT
  api/concurrent_api.cc api/cycle_api.cc api/errors.cc api/heap_api.cc api/model_api.cc
  api/report_api.cc api/space_api.cc cycle/collection.cc cycle/concurrent_cycle.cc cycle/verifier.cc
  memory/card_table.cc memory/heap.cc memory/object_model.cc memory/space.cc
  memory/space_commits.cc memory/space_fork.cc memory/space_writes.cc memory/write_tracker.cc
  session/account.cc session/exchange_segment.cc session/growing_mapping.cc
  session/grpc_connection.cc
  session/session.cc session/session_timings.cc session/tables_segment.cc)
gcoffload_configure(gcoffload_client)
target_include_directories(gcoffload_client PUBLIC ${PROJECT_SOURCE_DIR}/client/include)
target_link_libraries(gcoffload_client PUBLIC
  gcoffload_cpu gcoffload_reference gcoffload_proto_c PkgConfig::NGHTTP2)

add_library(gcoffload SHARED)
add_library(gcoffload::gcoffload ALIAS gcoffload)
target_include_directories(gcoffload PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(gcoffload PRIVATE gcoffload_client)
# Lazy binding would take the loader's lock inside a pause, and fork handlers cannot be unloaded.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(gcoffload PRIVATE LINKER:-z,now LINKER:-z,nodelete
                    LINKER:--version-script=${exports})
set_target_properties(gcoffload PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${exports})
