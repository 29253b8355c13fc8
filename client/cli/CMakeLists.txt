find_package(CLI11 REQUIRED)

gcoffload_program(gcoffload_cli
  SOURCES admin_client.cc admin_commands.cc chrome_trace.cc daemon_choice.cc doctor_command.cc
          compare_command.cc compare_server.cc exec_command.cc exec_run.cc main.cc replay_command.cc
  LINK gcoffload_binding gcoffload_replay gcoffload_model CLI11::CLI11 ${CMAKE_DL_LIBS})
set_target_properties(gcoffload_cli PROPERTIES OUTPUT_NAME gcoffload)
add_dependencies(gcoffload_cli gcoffload_admin gcoffload_java_launcher gcoffload_libgc)
# Optimising CLI11 and JSON takes long, but not doing so at all adds 2 ms to every `exec`.
target_compile_options(gcoffload_cli PRIVATE $<IF:${GCOFFLOAD_SANITIZED},-O0,-O1>)
gcoffload_own_runtime(gcoffload_cli) # loading the shared one takes another millisecond
add_subdirectory(doctor)

add_library(gcoffload_admin MODULE admin_stub.cc)
gcoffload_configure(gcoffload_admin)
target_link_libraries(gcoffload_admin PRIVATE gcoffload_proto)
target_compile_options(gcoffload_admin PRIVATE -O0)
set_target_properties(gcoffload_admin PROPERTIES OUTPUT_NAME gcoffload-admin)
