#include "client/cli/compare_command.h"

#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <iostream>

#include "client/bindings/common/settings.h"
#include "client/cli/daemon_choice.h"
#include "client/cli/exec_run.h"
#include "client/cli/exit_code.h"
#include "client/cli/table.h"
#include "shm/descriptor.h"

namespace gcoffload::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Mode {
  const char* name;
  std::vector<const char*> switches;
  bool uses_daemon;
  const char* verdict_key;
};

// The first is the baseline. It has the agent too, which then only times the collections.
std::vector<Mode> Modes() {
  return {{"native", {binding::kDisableVariable}, false, nullptr},
          {"offloaded", {}, true, "verdict"},
          {"concurrent", {binding::kConcurrentVariable}, true, "concurrent_verdict"}};
}

struct Measure {
  const char* key;
  const char* label;
  std::string (*format)(double);
};

std::string Time(double milliseconds) {
  return milliseconds < 1000 ? Fixed(milliseconds, 1, "ms") : Fixed(milliseconds / 1000, 2, "s");
}

constexpr Measure kMeasures[] = {{"wall_ms", "Wall time", Time},
                                 {"cpu_ms", "CPU, with the daemon's", Time},
                                 {"mark_ms", "Marking", Time},
                                 {"pause_ms", "All pauses", Time},
                                 {"max_pause_ms", "Longest pause", Time},
                                 {"peak_resident_bytes", "Peak memory", Size}};

// Holds one of the program's output streams.
class Capture {
 public:
  Capture() {
    if (file_ == nullptr) throw std::system_error(errno, std::generic_category(), "tmpfile");
    fcntl(descriptor(), F_SETFD, FD_CLOEXEC);
  }

  int descriptor() const { return fileno(file_.get()); }

  size_t Hash() const {
    size_t hash = 0;
    std::string part;
    for (off_t at = 0; !(part = Read(at)).empty(); at += kPart) {
      hash = std::hash<std::string>()(part) + 31 * hash;
    }
    return hash;
  }

  std::string LastLine() const {
    std::string text = Read(std::max<off_t>(0, lseek(descriptor(), 0, SEEK_END) - kPart));
    while (text.ends_with('\n')) text.pop_back();
    return text.substr(text.rfind('\n') + 1);
  }

 private:
  static constexpr off_t kPart = 1 << 16;

  std::string Read(off_t at) const {
    std::string text(kPart, '\0');
    text.resize(std::max<ssize_t>(0, pread(descriptor(), text.data(), text.size(), at)));
    return text;
  }

  std::unique_ptr<FILE, int (*)(FILE*)> file_{std::tmpfile(), std::fclose};
};

// Only a file can be read again by every run.
Descriptor OpenInput() {
  const bool is_file = std::filesystem::is_regular_file("/proc/self/fd/0");
  return Descriptor(open(is_file ? "/proc/self/fd/0" : "/dev/null", O_RDONLY | O_CLOEXEC));
}

struct Run {
  RunResult result;
  size_t output_hash;
};

Run RunOnce(const CompareOptions& options, const std::string& socket_dir, const Mode& mode) {
  const Descriptor input = OpenInput();
  const Capture out;
  const Capture err;
  sigset_t signals;
  sigprocmask(SIG_BLOCK, nullptr, &signals);
  RunResult result = RunWithAgents({options.command,
                                    socket_dir,
                                    mode.switches,
                                    {input.get(), out.descriptor(), err.descriptor()}});
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  if (const int status = result.wait_status; status != 0) {
    const std::string said = err.LastLine();
    throw std::runtime_error(options.command[0] + ", run " + mode.name + ", ended with " +
                             (WIFSIGNALED(status)
                                  ? "signal " + std::to_string(WTERMSIG(status))
                                  : "status " + std::to_string(WEXITSTATUS(status))) +
                             (said.empty() ? "" : ": " + said));
  }
  if (result.counters.processes == 0) {
    throw std::runtime_error(Summary(options.command[0], result, false));
  }
  if (!mode.uses_daemon) result.daemon_cpu_ms = 0;
  return {result, out.Hash()};
}

Json Sample(const RunResult& result) {
  Json sample = {{"wall_ms", result.wall_ms},
                 {"cpu_ms", result.cpu_ms + result.daemon_cpu_ms.value_or(0)}};
  sample.update(result.Report(false));
  sample.erase("verified");
  return sample;
}

std::vector<double> Sorted(const Json& samples, const char* key) {
  std::vector<double> values;
  for (const Json& sample : samples) values.push_back(sample[key]);
  std::ranges::sort(values);
  return values;
}

Json WithMedians(const Json& samples) {
  Json mode;
  const auto add = [&](const char* key) {
    const std::vector<double> values = Sorted(samples, key);
    mode[key] = (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  };
  for (const Measure& measure : kMeasures) add(measure.key);
  add("trial_ms");
  add("collections");
  add("offloaded");
  if (samples[0].contains("concurrent")) add("concurrent");
  mode["samples"] = samples;
  return mode;
}

// A difference counts only if every run of one kind beat every run of the other.
const char* Verdict(const Json& native, const Json& offloaded) {
  const std::vector<double> before = Sorted(native["samples"], "wall_ms");
  const std::vector<double> after = Sorted(offloaded["samples"], "wall_ms");
  if (Sorted(offloaded["samples"], "offloaded").back() == 0) return "not_offloaded";
  if (before.size() < 3) return "unclear";
  if (after.back() < before.front()) return "faster";
  return after.front() > before.back() ? "slower" : "unclear";
}

std::string InWords(const std::string& verdict) {
  if (verdict == "not_offloaded") return "It does not help: nothing was offloaded.";
  if (verdict == "faster") return "It helps: every run was faster than every native one.";
  if (verdict == "slower") return "It hurts: every run was slower than every native one.";
  return "No clear difference in wall time: the runs overlap, or are fewer than three.";
}

void PrintMeasures(const Json& comparison, const std::vector<Mode>& modes) {
  std::vector<Row> rows = {{"Median (range)"}};
  for (const Mode& mode : modes) {
    rows[0].push_back(mode.name);
    if (mode.uses_daemon) rows[0].push_back("gain");
  }
  for (const Measure& measure : kMeasures) {
    Row& row = rows.emplace_back(Row{measure.label});
    const double native = comparison["native"][measure.key];
    for (const Mode& mode : modes) {
      const double median = comparison[mode.name][measure.key];
      const std::vector<double> values = Sorted(comparison[mode.name]["samples"], measure.key);
      row.push_back(measure.format(median) + " (" + measure.format(values.front()) + " to " +
                    measure.format(values.back()) + ")");
      if (mode.uses_daemon) row.push_back(median == 0 ? "-" : Fixed(native / median, 2, "x"));
    }
  }
  PrintTable(rows);
}

void Print(const Json& comparison, const std::vector<Mode>& modes, const Json& last_runs) {
  PrintMeasures(comparison, modes);
  for (const Mode& mode : modes) {
    if (!mode.uses_daemon) continue;
    std::cout << '\n'
              << mode.name << ": " << InWords(comparison[mode.verdict_key])
              << "\n  The last run: " << last_runs[mode.name].get<std::string>() << '\n';
  }
  if (!comparison["same_output"]) std::cout << "The standard output differed between runs.\n";
  if (comparison["offloaded"]["samples"].back()["daemon_cpu_ms"].is_null()) {
    std::cout << "The daemon's CPU time could not be read, and is left out.\n";
  }
}

}  // namespace

int RunCompare(const CompareOptions& options) {
  const DaemonChoice daemon(options.socket_dir, options.private_flags);
  unsetenv(binding::kConcurrentVariable);  // each mode has its own switches
  std::vector<Mode> modes = Modes();
  Json samples;
  Json last_runs;
  std::optional<size_t> first_output;
  bool same_output = true;
  for (uint32_t round = 0; round < options.runs; ++round) {
    for (size_t i = 0; i < modes.size(); ++i) {
      const Mode& mode = modes[(round + i) % modes.size()];  // so that a drift favours none
      const Run run = RunOnce(options, daemon.socket_dir(), mode);
      samples[mode.name].push_back(Sample(run.result));
      last_runs[mode.name] = Summary(options.command[0], run.result, false);
      if (!first_output) first_output = run.output_hash;
      same_output &= run.output_hash == *first_output;
      // Only libgc's adapter has that mode.
      if (round == 0 && run.result.concurrent && run.result.counters.concurrent.empty()) {
        modes.pop_back();
      }
    }
  }

  Json comparison = {{"runs", options.runs}, {"same_output", same_output}};
  for (const Mode& mode : modes) {
    comparison[mode.name] = WithMedians(samples[mode.name]);
    if (!mode.uses_daemon) continue;
    comparison[mode.verdict_key] = Verdict(comparison["native"], comparison[mode.name]);
  }
  if (options.json) {
    std::cout << comparison << '\n';
  } else {
    Print(comparison, modes, last_runs);
  }
  return kExitOk;
}

}  // namespace gcoffload::cli
