#include "daemon/daemon.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/sinks/systemd_sink.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include <csignal>
#include <filesystem>
#include <list>
#include <set>

#include "daemon/config/host_checks.h"
#include "daemon/rpc/listener.h"
#include "daemon/rpc/segment_service.h"
#include "daemon/rpc/services.h"
#include "daemon/telemetry/http_server.h"
#include "daemon/telemetry/plain_text.h"
#include "shm/sockets.h"

namespace gcoffload::daemon {
namespace {

using namespace std::chrono_literals;

// Open cycles get this long to finish before their VMs are left to finish them.
constexpr auto kStopGrace = 2s;
constexpr int kGpuFailedSignal = SIGUSR1;
constexpr char kGpuHealthName[] = "gcoffload.gpu";

// The kernel drops the lock however the daemon ends.
Descriptor LockDirectory(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw std::system_error(error, "cannot create the socket directory " + path);
  const std::string lock_path = path + "/" + kLockFile;
  Descriptor lock(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock) throw std::system_error(errno, std::generic_category(), "cannot open " + lock_path);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    throw std::runtime_error("another gcoffloadd is serving " + path);
  }
  return lock;
}

std::string GpusIn(const v1::DaemonStatus& status) {
  if (status.devices().empty()) return "no GPU in use: " + status.gpu_unused_reason();
  std::string names;
  for (const v1::DeviceStatus& device : status.devices()) {
    names += fmt::format("{}GPU {}: {}", names.empty() ? "" : ", ", device.number(), device.name());
  }
  return names;
}

// For the health check: what the shipped unit's watchdog allows.
constexpr auto kUnwatchedPatience = 10s;

bool IsStalled(const v1::DaemonStatus& status, Clock::duration patience) {
  return status.longest_stall_ns() > Nanoseconds(patience);
}

class GrpcSocket {
 public:
  GrpcSocket(std::unique_ptr<grpc::Service> service, const Listener::Settings& settings,
             Refusals& refusals)
      : service_(std::move(service)), server_(Start(*service_)) {
    listener_.emplace(settings, refusals, [this](int socket, const Status& refusal) {
      if (refusal.ok()) return grpc::AddInsecureChannelFromFd(server_.get(), socket);
      close(socket);
    });
  }
  ~GrpcSocket() {
    listener_.reset();
    server_->Shutdown(std::chrono::system_clock::now());
  }

  grpc::HealthCheckServiceInterface& health() { return *server_->GetHealthCheckService(); }

 private:
  static std::unique_ptr<grpc::Server> Start(grpc::Service& service) {
    grpc::ServerBuilder builder;
    builder.RegisterService(&service);
    // A VM reads its connection only during a call, so it must never be pinged.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 64);
    builder.SetMaxReceiveMessageSize(256 << 10);
    // With fewer, threads are made and ended for each call.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 8);
    return builder.BuildAndStart();
  }

  const std::unique_ptr<grpc::Service> service_;
  const std::unique_ptr<grpc::Server> server_;
  std::optional<Listener> listener_;
};

class Daemon {
 public:
  Daemon(const Options& options, const cuda::DeviceOpener& open_device)
      : options_(options),
        lock_(LockDirectory(options.socket_dir)),
        engines_(options, open_device, [] { kill(getpid(), kGpuFailedSignal); }) {}

  // True if the daemon is to restart.
  bool Serve(const sigset_t& signals) {
    GrpcSocket collector(NewCollectorService(tenants_),
                         Socket(kCollectorSocket, SOCK_STREAM, getegid()), refusals_);
    const auto show_draining = [&] {
      collector.health().SetServingStatus("", !admission_.draining());
    };
    GrpcSocket admin(NewAdminService(tenants_, admission_, history_, show_draining),
                     Socket(kAdminSocket, SOCK_STREAM, AdminGroup(options_)), refusals_);
    SegmentService segments(tenants_, refusals_);
    const Listener listener(Socket(kSegmentsSocket, SOCK_SEQPACKET, getegid()), refusals_,
                            std::bind_front(&SegmentService::Add, &segments));
    const std::list<HttpServer> http = ServeHttp();
    const auto show_gpu = [&](bool healthy) {
      collector.health().SetServingStatus(kGpuHealthName, healthy);
      admin.health().SetServingStatus(kGpuHealthName, healthy);
    };
    const v1::DaemonStatus status = tenants_.status();
    if (!status.devices().empty()) show_gpu(true);
    spdlog::info("gcoffloadd {} ready on {} with {} CPU threads; {}", status.version(),
                 options_.socket_dir, status.cpu_threads(), GpusIn(status));
    sd_notify(0, "READY=1");

    const bool restart = Wait(signals, show_gpu);
    spdlog::info(restart ? "restarting to regain the GPU" : "stopping");
    sd_notify(0, restart ? "RELOADING=1" : "STOPPING=1");
    admission_.SetDraining(true);
    tenants_.FinishCycles(Clock::now() + kStopGrace);
    return restart;
  }

 private:
  Listener::Settings Socket(const char* name, int type, std::optional<gid_t> group) const {
    return {options_.socket_dir,
            name,
            type,
            group,
            options_.limits.connections_per_uid,
            /*for_tenants=*/std::string_view(name) != kAdminSocket};
  }

  std::list<HttpServer> ServeHttp() const {
    using Page = HttpServer::Page;
    const auto metrics = [this] { return Page{200, metrics_.Scrape(tenants_.status())}; };
    const auto alive = [this] {
      return IsStalled(tenants_.status(), kUnwatchedPatience) ? Page{503, "stalled\n"}
                                                              : Page{200, "ok\n"};
    };
    const auto ready = [this] {
      return admission_.draining() ? Page{503, "draining\n"} : Page{200, "ok\n"};
    };
    const HttpServer::Pages pages{{"/metrics", metrics}, {"/healthz", alive}, {"/readyz", ready}};
    try {
      std::list<HttpServer> servers;
      for (const std::string& address : options_.metrics)
        servers.emplace_back(ListenOn(address), pages);
      return servers;
    } catch (const std::runtime_error& error) {
      throw options_.Fault("metrics", error.what());
    }
  }

  bool Wait(const sigset_t& signals, const std::function<void(bool)>& show_gpu) {
    uint64_t watchdog_us = 0;
    const bool watched = sd_watchdog_enabled(0, &watchdog_us) > 0;
    std::chrono::nanoseconds period = watched ? std::chrono::microseconds(watchdog_us / 3) : 24h;
    std::optional<Clock::time_point> restart_after;
    std::set<uint32_t> failed_devices;
    for (;;) {
      const timespec timeout{period / 1s, (period % 1s).count()};
      const int signal = sigtimedwait(&signals, nullptr, &timeout);
      if (signal == SIGTERM || signal == SIGINT) return false;
      if (signal == SIGHUP) spdlog::warn("ignoring SIGHUP: settings are read only at a restart");
      // This takes the locks that every cycle needs, so a wedged daemon stops pinging.
      const v1::DaemonStatus status = tenants_.status();
      if (watched && IsStalled(status, std::chrono::microseconds(watchdog_us / 3))) {
        spdlog::error("a call has made no progress for {} ms, so the watchdog is not fed",
                      status.longest_stall_ns() / 1'000'000);
      } else if (watched) {
        sd_notify(0, "WATCHDOG=1");
      }
      for (const v1::DeviceStatus& device : status.devices()) {
        if (!device.failed() || !failed_devices.insert(device.number()).second) continue;
        spdlog::error("GPU {} has failed: {}", device.number(), device.failure());
      }
      // While another GPU works, a restart would cost its tenants more than it gained.
      if (!failed_devices.empty() && std::ssize(failed_devices) == status.devices_size() &&
          !restart_after) {
        spdlog::error("marking on the CPU until a restart: {}", status.gpu_unused_reason());
        show_gpu(false);
        restart_after = Clock::now() + options_.restart_delay;
        period = std::min<std::chrono::nanoseconds>(period, 20ms);
      }
      if (restart_after && Clock::now() >= *restart_after && admission_.DrainIfIdle()) return true;
    }
  }

  const Options& options_;
  const Descriptor lock_;
  Engines engines_;
  History history_{options_.history};
  Metrics metrics_{!options_.metrics.empty()};
  Refusals refusals_{history_};
  Admission admission_{options_.limits, options_.threads};
  Tenants tenants_{options_.limits, admission_, engines_, history_, metrics_, refusals_};
};

// All that a start needs, but for the lock, which the daemon to be replaced still holds.
void Check(const Options& options, const cuda::DeviceOpener& open_device) {
  // The default directory is made by systemd.
  CheckSocketDir(options, /*writable=*/options.socket_dir != kDefaultSocketDir);
  AdminGroup(options);
  CheckMetricsAddress(options);
  if (options.engine != "cuda") return;
  try {
    const Engines engines(options, open_device, [] {});
  } catch (const std::runtime_error& error) {
    throw options.Fault("engine", error.what());
  }
}

void SetUpLog(const Options& options) {
  if (options.log_target == "journal") {
    spdlog::set_default_logger(spdlog::systemd_logger_mt("gcoffloadd"));
  } else {
    spdlog::set_default_logger(spdlog::stderr_logger_mt("gcoffloadd"));
    spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e %l: %v");
  }
  spdlog::set_level(spdlog::level::from_str(options.log_level));
}

}  // namespace

int Main(int argc, char** argv, const cuda::DeviceOpener& open_device) try {
  Options options;
  if (const std::optional<int> code = ParseFlags(argc, argv, options)) return *code;
  SetUpLog(options);
  if (options.to_check) {
    Check(options, open_device);
    std::fputs(options.to_check->c_str(), stdout);
    return EXIT_SUCCESS;
  }
  CheckSocketDir(options, /*writable=*/true);

  // Before any thread starts, so that only Wait sees them.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP, kGpuFailedSignal}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signal(SIGPIPE, SIG_IGN);
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  if (!Daemon(options, open_device).Serve(signals)) return EXIT_SUCCESS;
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), argv);
  throw std::system_error(errno, std::generic_category(), "cannot restart");
} catch (const std::exception& error) {
  std::fprintf(stderr, "gcoffloadd: %s\n", PlainText(error.what()).c_str());
  return EXIT_FAILURE;
}

}  // namespace gcoffload::daemon
