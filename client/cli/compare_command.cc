#include "client/cli/compare_command.h"

#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>
#include <span>

#include "client/bindings/common/settings.h"
#include "client/cli/compare_capture.h"
#include "client/cli/compare_server.h"
#include "client/cli/compare_verdict.h"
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

// The first is not printed for a server.
constexpr Measure kMeasures[] = {{"wall_ms", "Wall time", Time},
                                 {"cpu_ms", "CPU, with the daemon's", Time},
                                 {"mark_ms", "Marking", Time},
                                 {"pause_ms", "All pauses", Time},
                                 {"max_pause_ms", "Longest pause", Time},
                                 {"peak_resident_bytes", "Peak memory", Size}};

// Only a file can be read again by every run.
Descriptor OpenInput() {
  const bool is_file = std::filesystem::is_regular_file("/proc/self/fd/0");
  return Descriptor(open(is_file ? "/proc/self/fd/0" : "/dev/null", O_RDONLY | O_CLOEXEC));
}

struct Run {
  RunResult result;
  size_t output_hash;
};

// Throws unless the run can be compared.
void Check(const CompareOptions& options, const Mode& mode, const RunResult& result,
           bool ended_early, const Capture& errors) {
  const std::string& program = options.command[0];
  if (ended_early || result.wait_status != 0) {
    throw std::runtime_error(program + ", run " + mode.name + ", " +
                             (ended_early ? "did not last for --duration, and " : "") +
                             HowItEnded(result.wait_status, errors));
  }
  if (result.counters.processes != 0) return;
  if (result.counters.serial_jvms != 0) {
    throw std::runtime_error(program +
                             " ran on the Serial collector, which is not served. A JVM picks it by "
                             "itself with one core or under 2 GB of memory; " +
                             kCollectorToTry);
  }
  throw std::runtime_error(Summary(program, result, false));
}

Run RunOnce(const CompareOptions& options, const std::string& socket_dir, const Mode& mode) {
  const Descriptor input = OpenInput();
  const Capture out;
  const Capture err;
  RunRequest request{options.command,
                     socket_dir,
                     mode.switches,
                     {input.get(), out.descriptor(), err.descriptor()}};
  std::optional<int> early_end;
  if (options.is_server()) {
    request.supervise = [&](const std::function<void()>& become, rusage& usage) {
      early_end =
          RunServerFor(std::chrono::seconds(options.duration_s), options.load, become, usage);
      return early_end.value_or(0);
    };
  }
  sigset_t signals;
  sigprocmask(SIG_BLOCK, nullptr, &signals);
  RunResult result = RunWithAgents(request);
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  Check(options, mode, result, early_end.has_value(), err);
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

Json WithMedians(const Json& samples) {
  Json mode;
  const auto add = [&](const char* key) { mode[key] = Median(samples, key); };
  for (const Measure& measure : kMeasures) add(measure.key);
  add("trial_ms");
  add("collections");
  add("offloaded");
  if (samples[0].contains("concurrent")) add("concurrent");
  mode["samples"] = samples;
  return mode;
}

void PrintMeasures(const Json& comparison, const std::vector<Mode>& modes, bool is_server) {
  std::vector<Row> rows = {{"Median (range)"}};
  for (const Mode& mode : modes) {
    rows[0].push_back(mode.name);
    if (mode.uses_daemon) rows[0].push_back("gain");
  }
  for (const Measure& measure : std::span(kMeasures).subspan(is_server ? 1 : 0)) {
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

struct Conclusion {
  std::string verdict;
  std::string last_run;
};
using Conclusions = std::map<std::string, Conclusion>;  // by the mode's name

void Print(const Json& comparison, const std::vector<Mode>& modes, const Conclusions& conclusions,
           bool is_server) {
  PrintMeasures(comparison, modes, is_server);
  for (const Mode& mode : modes) {
    if (!mode.uses_daemon) continue;
    const auto& [verdict, last_run] = conclusions.at(mode.name);
    std::cout << '\n' << mode.name << ": " << verdict << "\n  The last run: " << last_run << '\n';
  }
  if (comparison.contains("advice")) std::cout << comparison["advice"].get<std::string>() << '\n';
  if (!is_server && !comparison["same_output"]) {
    std::cout << "The standard output differed between runs.\n";
  }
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
  Conclusions conclusions;
  std::optional<size_t> first_output;
  bool same_output = true;
  for (uint32_t round = 0; round < options.runs; ++round) {
    for (size_t i = 0; i < modes.size(); ++i) {
      const Mode& mode = modes[(round + i) % modes.size()];  // so that a drift favours none
      const Run run = RunOnce(options, daemon.socket_dir(), mode);
      samples[mode.name].push_back(Sample(run.result));
      conclusions[mode.name].last_run = Summary(options.command[0], run.result, false);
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
    const Verdict verdict = Judge(samples["native"], samples[mode.name], options.is_server());
    comparison[mode.verdict_key] = verdict.name;
    conclusions[mode.name].verdict = verdict.words;
  }
  if (options.is_server()) comparison["duration_s"] = options.duration_s;
  if (const auto advice = AdviceOnYoungCollections(samples["native"]))
    comparison["advice"] = *advice;
  if (options.json) {
    std::cout << comparison << '\n';
  } else {
    Print(comparison, modes, conclusions, options.is_server());
  }
  return kExitOk;
}

}  // namespace gcoffload::cli
