#include <sched.h>

#include <CLI/CLI.hpp>
#include <cstring>
#include <fstream>

#include "daemon/config/config_file.h"
#include "daemon/config/options.h"
#include "daemon/config/setting_values.h"
#include "daemon/telemetry/plain_text.h"
#include "kernels/cpu/cpu_quota.h"
#include "kernels/cycle/timings.h"
#include "shm/sockets.h"

namespace gcoffload::daemon {
namespace {

constexpr int kExitUsage = 2;
constexpr size_t kLongestConfig = 1 << 20;

// `set` stores the value, and returns it as --check is to print it. CLI11's own conversions would
// read 010 as 8, and round 1.5GiB to six digits.
CLI::Option* AddSetting(CLI::App& app, const std::string& name, const std::string& type,
                        const std::function<std::string(const std::string&)>& set,
                        const std::string& description) {
  const auto convert = [set](std::string& text) -> std::string {
    try {
      text = set(text);
      return "";
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
  };
  return app
      .add_option(name, CLI::callback_t([](const CLI::results_t&) { return true; }), description)
      ->transform(CLI::Validator(convert, ""))
      ->type_name(type);
}

// For a default that the manual gives in words.
bool Says(const std::string& text, const char* words) {
  return CLI::detail::to_lower(text) == words;
}

void AddSize(CLI::App& app, const std::string& name, uint64_t& bytes,
             const std::string& description) {
  const auto set = [&bytes](const std::string& text) {
    return std::to_string(bytes = ParseSize(text));
  };
  AddSetting(app, name, "SIZE", set, description);
}

void AddTime(CLI::App& app, const std::string& name, std::chrono::microseconds& time,
             const std::string& description) {
  const auto set = [&time](const std::string& text) {
    return std::to_string((time = ParseTime(text)).count()) + "us";
  };
  AddSetting(app, name, "TIME", set, description);
}

template <typename Count>
void AddCount(CLI::App& app, const std::string& name, Count& count, const std::string& description,
              uint64_t most = UINT32_MAX) {
  const auto set = [&count, most](const std::string& text) {
    return std::to_string(count = static_cast<Count>(ParseCount(text, most)));
  };
  AddSetting(app, name, "N", set, description)->default_str(std::to_string(count));
}

CLI::Option* AddChoice(CLI::App& app, const std::string& name, std::string& choice,
                       const std::vector<std::string>& choices, const std::string& description) {
  return app.add_option(name, choice, description)
      ->transform(CLI::IsMember(choices, CLI::ignore_case))
      ->type_name("")
      ->capture_default_str();
}

void AddGpuFlags(CLI::App& app, Options& options, std::string& priority) {
  app.option_defaults()->group("GPU");
  const auto set_devices = [&devices = options.cuda.devices](const std::string& text) {
    if (!Says(text, "all")) devices = ParseNumberList(text);
    return devices.empty() ? "all" : CLI::detail::join(devices);
  };
  AddSetting(app, "--devices", "N,...", set_devices,
             "CUDA's numbers of the GPUs to use; default: all");
  const auto set_memory = [&cuda = options.cuda](const std::string& text) {
    const std::optional<double> share = ParseShare(text);
    if (share) {
      cuda.memory_share = *share;
      return *share == 1 ? "1.0" : CLI::detail::to_string(*share);
    }
    cuda.memory_budget = ParseSize(text);
    return std::to_string(cuda.memory_budget) + (cuda.memory_budget <= kFewBytes ? "B" : "");
  };
  AddSetting(app, "--device-memory", "SIZE", set_memory,
             "Memory to use on each GPU, or a share such as 0.5 or 50%; default: 0.9");
  AddCount(app, "--max-batch", options.cuda.max_batch, "Tenants in one launch", cuda::kMaxBatch);
  AddTime(app, "--batch-delay", options.cuda.batch_delay,
          "How long an idle GPU waits for a full batch; default: 0ms");
  AddChoice(app, "--priority", priority, {"least-served", "smallest", "oldest"},
            "Who goes first when a launch is full");
  AddTime(app, "--restart-delay", options.restart_delay,
          "After a GPU error, restart at the first idle moment past this; default: 30s");
  const auto set_tuning = [&tuning = options.cuda.tuning](const std::string& text) {
    const Status status = Says(text, "none") ? Status() : cuda::ParseTuning(text, tuning);
    if (!status.ok()) throw std::invalid_argument(status.message());
    return text;
  };
  AddSetting(app, "--gpu-tuning", "NAME=N,...", set_tuning,
             "Changes to the GPU's tuning; default: none");
}

void AddLimitFlags(CLI::App& app, Limits& limits) {
  app.option_defaults()->group("Limits");
  AddCount(app, "--max-tenants", limits.tenants_per_uid, "Tenants of one user");
  AddCount(app, "--max-connections", limits.connections_per_uid, "Of one user, on each socket");
  AddCount(app, "--max-segments", limits.segments, "Segments of one tenant");
  AddSize(app, "--max-mapped", limits.mapped_bytes_per_uid,
          "Address space for one user's segments; default: 48TiB");
  AddSize(app, "--max-heap", limits.heap_bytes, "Committed bytes of one heap; default: 1TiB");
  AddSize(app, "--max-tables", limits.table_bytes, "One heap's description; default: 4GiB");
  AddCount(app, "--max-roots", limits.roots, "Roots of one closure");
  AddCount(app, "--max-items", limits.items, "Weak and deferred items of one cycle");
  AddCount(app, "--max-queue", limits.open_cycles, "Cycles open at once");
  AddTime(app, "--max-cycle-time", limits.cycle_time, "From Prepare to Release; default: 10min");
}

uint32_t UsableCores() {
  cpu_set_t cores;
  const uint32_t count =
      sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMaxWorkers;
  // More workers than a quota pays for only spend it sooner, and on atomic instructions.
  return CpuQuota().Limit(std::min<uint32_t>(count, kMaxWorkers));
}

void AddGeneralFlags(CLI::App& app, Options& options) {
  app.add_option("--socket-dir", options.socket_dir,
                 "Default: $GCOFFLOAD_SOCKET_DIR, else /run/gcoffload")
      ->type_name("DIR");
  const auto set_group = [&options](const std::string& text) {
    options.admin_group = Says(text, "none") ? "" : text;
    return options.admin_group.empty() ? "none" : text;
  };
  AddSetting(app, "--admin-group", "GROUP", set_group,
             "A group that may use admin.sock too; default: none");
  AddChoice(app, "--engine", options.engine, {"auto", "cpu", "cuda"}, "Where closures run");
  const auto set_threads = [&options](const std::string& text) {
    if (!Says(text, "all") && !Says(text, "all cores")) {
      options.threads = static_cast<uint32_t>(ParseCount(text, kMaxWorkers));
    }
    return std::to_string(options.threads);
  };
  AddSetting(app, "--threads", "N", set_threads,
             "The CPU engine's workers; default: all cores, up to a CPU quota");
  AddChoice(app, "--cpu-loop", options.cpu_loop, {"auto", "scalar", "avx2", "avx512"},
            "The widest instructions that the CPU engine may use");
  const auto set_metrics = [&options](const std::string& text) {
    if (!Says(text, "off") && !Says(text, "none")) options.metrics = ParseListenAddresses(text);
    return options.metrics.empty() ? "off" : CLI::detail::join(options.metrics);
  };
  AddSetting(app, "--metrics", "HOST:PORT", set_metrics,
             "Serve Prometheus metrics and health here; default: off");
  AddCount(app, "--history", options.history, "Cycles to remember", 1 << 16);
  AddChoice(app, "--log-level", options.log_level, {"debug", "info", "warning", "error"},
            "debug logs every cycle");
  AddChoice(app, "--log-target", options.log_target, {"stderr", "journal"}, "Where logs go");
}

std::string ReadConfigFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kLongestConfig, '\0');
  if (file.read(text.data(), kLongestConfig)) {
    throw std::invalid_argument(path + " is too long to be a config file");
  }
  if (!file.eof()) throw std::invalid_argument("cannot read " + path + ": " + std::strerror(errno));
  text.resize(file.gcount());
  return text;
}

KeyKind KindOf(const CLI::Option* option) {
  if (option == nullptr || !option->get_configurable()) return KeyKind::kUnknown;
  return option->get_type_name() == "DIR" ? KeyKind::kPath : KeyKind::kWord;
}

// After the flags, which win.
void ApplyConfigFile(const std::string& path, CLI::App& app, Options& options) {
  const auto kind_of = [&](const std::string& key) {
    return KindOf(app.get_option_no_throw("--" + key));
  };
  for (const ConfigEntry& entry : ParseConfig(ReadConfigFile(path), path, kind_of)) {
    CLI::Option& option = *app.get_option("--" + entry.key);
    if (!option.empty()) continue;
    options.origins[entry.key] = entry.place + ": " + entry.key;
    try {
      option.add_result(entry.value)->run_callback();
    } catch (const CLI::ParseError& error) {
      const std::string_view complaint = error.what();  // begins with the flag
      throw std::invalid_argument(entry.place + ": " +
                                  std::string(complaint.substr(complaint.find_first_not_of('-'))));
    }
  }
}

}  // namespace

std::optional<int> ParseFlags(int argc, char** argv, Options& options) {
  options.socket_dir = DefaultSocketDir();
  options.threads = UsableCores();
  std::string priority = "least-served";
  std::string config;
  bool check_only = false;

  CLI::App app("Marks the heaps of garbage-collected programs on this host.", "gcoffloadd");
  app.set_version_flag("--version", "gcoffloadd " GCOFFLOAD_VERSION);
  app.add_option("--config", config, "A file of key = value lines; flags override it")
      ->type_name("FILE")
      ->configurable(false);
  app.add_flag("--check", check_only,
               "See that the daemon could start with the settings given, print them, and exit")
      ->configurable(false);
  AddGeneralFlags(app, options);
  AddGpuFlags(app, options, priority);
  AddLimitFlags(app, options.limits);
  app.footer(
      "Examples:\n"
      "  gcoffloadd --socket-dir /tmp/gco --engine cpu --threads 4\n"
      "  gcoffloadd --config /etc/gcoffload/gcoffloadd.conf --metrics 127.0.0.1:9464");
  try {
    app.parse(argc, argv);
    if (!config.empty()) ApplyConfigFile(config, app, options);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const std::exception& error) {
    std::cerr << "gcoffloadd: " << PlainText(error.what()) << '\n';
    return kExitUsage;
  }
  if (priority == "smallest") options.cuda.priority = cuda::Priority::kSmallest;
  if (priority == "oldest") options.cuda.priority = cuda::Priority::kOldest;
  std::string given;
  for (const CLI::Option* option : app.get_options()) {
    if (!option->get_configurable() || option->empty()) continue;
    options.origins.emplace(option->get_single_name(), option->get_name());
    given += option->get_single_name() + " = " +
             QuoteIfNeeded(option->as<std::string>(), KindOf(option)) + "\n";
  }
  if (check_only) options.to_check = given;
  return std::nullopt;
}

}  // namespace gcoffload::daemon
