find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
find_package(prometheus-cpp REQUIRED)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

gcoffload_library(gcoffload_daemon
  SOURCES config/config_file.cc config/flags.cc config/host_checks.cc config/setting_values.cc
          daemon.cc engines.cc rpc/admin_service.cc rpc/collector_service.cc rpc/listener.cc
          rpc/segment_service.cc telemetry/cycle_recorder.cc telemetry/history.cc
          telemetry/http_server.cc telemetry/metrics.cc telemetry/plain_text.cc
          telemetry/refusals.cc telemetry/tenant_statistics.cc tenant/admission.cc
          tenant/attached_segments.cc tenant/cleaner.cc tenant/heap_reader.cc tenant/tenant.cc
          tenant/tenant_cycles.cc tenant/tenant_marks.cc tenant/tenant_segment.cc tenant/tenants.cc
  LINK gcoffload_routing gcoffload_proto gRPC::grpc++_reflection CLI11::CLI11 spdlog::spdlog
       prometheus-cpp::core PkgConfig::MICROHTTPD PkgConfig::SYSTEMD)
# The daemon's own code is not where a pause goes, and its libraries' headers are slow to optimise.
target_compile_options(gcoffload_daemon PRIVATE $<IF:${GCOFFLOAD_SANITIZED},-O0,-O1>)
set_source_files_properties(config/config_file.cc config/flags.cc config/setting_values.cc
                            PROPERTIES COMPILE_OPTIONS -O0)

gcoffload_program(gcoffloadd SOURCES main.cc LINK gcoffload_daemon gcoffload_gpu)
