// Pauses as a service sees them, under libgc's two modes and gcoffload's two: docs/pauses.md.
#include <cmath>
#include <sstream>

#include "tests/client/bindings/libgc/bench/results.h"

namespace gcoffload::test {
namespace {

struct Mode {
  const char* name;
  const char* colour;
  Command environment;
};

// libgc's own modes load the adapter too, only for its report.
const Mode kModes[] = {
    {"libgc", "#444444", {"GCOFFLOAD_DISABLE=1"}},
    {"libgc incremental", "#d98324", {"GCOFFLOAD_DISABLE=1", "GC_ENABLE_INCREMENTAL=1"}},
    {"gcoffload", "#8fb8de", {}},
    {"gcoffload --concurrent", "#1763aa", {"GCOFFLOAD_CONCURRENT=1"}}};
const Mode& kDefault = kModes[0];
const Mode& kIncremental = kModes[1];
const Mode& kStopping = kModes[2];
const Mode& kConcurrent = kModes[3];

// From the last line "In-use heap: 60% (200 KiB pointers + 10 KiB other)" of libgc's log.
double LiveBytes(const std::string& log) {
  const size_t line = log.rfind("In-use heap");
  if (line == std::string::npos) throw std::runtime_error("libgc logged no collection");
  return 1024 * (std::stod(log.substr(log.find('(', line) + 1)) +
                 std::stod(log.substr(log.find('+', line) + 1)));
}

json RunOnce(const Workload& workload, const Mode& mode, const DaemonProcess& daemon) {
  const TempDir dir;
  const std::string report = dir.path() / "report";
  const std::string log = dir.path() / "log";
  Command command = {Program("gcoffload"), "exec", "--report", report, "--"};
  command.insert(command.end(), workload.command.begin(), workload.command.end());
  Command environment = mode.environment;
  environment.push_back(daemon.environment());
  environment.push_back("LD_PRELOAD=" GCOFFLOAD_BINARY_DIR "/tests/bin/libprogress_gaps.so");
  if (&mode == &kDefault)
    environment.insert(environment.end(), {"GC_PRINT_STATS=1", "GC_LOG_FILE=" + log});

  const auto start = std::chrono::steady_clock::now();
  const Outcome outcome = Run(command, environment);
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;
  std::vector<double> gaps;
  std::istringstream lines(outcome.err);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("gap ")) gaps.push_back(std::stod(line.substr(4)) / 1000);
  }
  json sample = json::parse(ReadFile(report));
  sample.update({{"output", outcome.out},
                 {"wall_s", wall.count()},
                 {"gaps_ms", gaps},
                 {"longest_ms", gaps.empty() ? 1 : std::ranges::max(gaps)}});
  if (&mode == &kDefault) sample["live_bytes"] = LiveBytes(ReadFile(log));
  return sample;
}

// Without gcoffload.
bool SurvivesIncrementalMode(const Workload& workload) {
  return RunProgram(workload.command, {"GC_ENABLE_INCREMENTAL=1"}).status == 0;
}

std::vector<Workload> Measured() {
  std::vector<Workload> all = Services();
  std::erase_if(all, [&](const Workload& each) { return !each.measured(); });
  return all;
}

std::string LiveMb(const json& result) {
  return Fixed(Median(result[kDefault.name], "live_bytes") / 1e6, 0);
}

std::string Modes() {
  std::vector<Row> rows = {{"Program", "Mode", "Longest gap, ms", "Whole run, s", "Peak MiB",
                            "Collections", "Daemon's CPU, s"}};
  for (const Workload& workload : Measured()) {
    const json result = workload.result();
    for (const Mode& mode : kModes) {
      if (!result.contains(mode.name)) {
        rows.push_back({"", mode.name, "It crashes, without gcoffload too", "", "", "", ""});
        continue;
      }
      const json& samples = result[mode.name];
      std::string collections = Fixed(Median(samples, "collections"), 0);
      if (&mode == &kStopping)
        collections += ", " + Fixed(Median(samples, "offloaded"), 0, " offloaded");
      if (&mode == &kConcurrent)
        collections += ", " + Fixed(Median(samples, "concurrent"), 0, " concurrent");
      rows.push_back({&mode == &kDefault ? workload.name + ", " + LiveMb(result) + " MB live" : "",
                      mode.name, WithRange(samples, "longest_ms", 1, 0),
                      WithRange(samples, "wall_s", 1, 2),
                      Fixed(Median(samples, "peak_resident_bytes") / 0x1p20, 0), collections,
                      Fixed(Median(samples, "daemon_cpu_ms") / 1000, 1)});
    }
  }
  return Markdown(rows);
}

// Both axes are logarithmic: 1 ms to 1 s across, and a third of a gap to 1000 up.
void DrawPanel(std::ostream& svg, const Workload& workload) {
  constexpr double kDecadeAcross = 90;
  constexpr double kDecadeUp = 45;
  const auto x = [&](double ms) { return kDecadeAcross * std::min(std::log10(ms), 3.3); };
  const auto y = [&](double count) {
    return kDecadeUp * (3 - std::clamp(std::log10(count), -0.6, 3.0));
  };
  const json result = workload.result();
  svg << "<text y='-10' font-weight='bold'>" << workload.name << ", " << LiveMb(result)
      << " MB live</text>\n";
  for (const int tick : {1, 10, 100, 1000}) {
    svg << "<path d='M" << x(tick) << " 0V" << y(0) << "M0 " << y(tick) << "H" << x(INFINITY)
        << "' stroke='#dddddd'/><text x='" << x(tick) << "' y='" << y(0) + 15
        << "' text-anchor='middle'>" << tick << " ms</text><text x='-5' y='" << y(tick) + 4
        << "' text-anchor='end'>" << tick << "</text>\n";
  }
  for (const Mode& mode : kModes) {
    if (!result.contains(mode.name)) continue;
    std::vector<double> gaps;
    for (const json& sample : result[mode.name]) {
      for (const double gap : sample["gaps_ms"]) gaps.push_back(gap);
    }
    std::ranges::sort(gaps);
    const auto in_a_run = [&](size_t from) {
      return static_cast<double>(gaps.size() - from) / kRuns;
    };
    svg << "<path fill='none' stroke-width='2' stroke='" << mode.colour << "' d='M0 "
        << y(in_a_run(0));
    for (size_t i = 0; i < gaps.size(); ++i) {
      if (i + 1 < gaps.size() && std::lround(x(gaps[i])) == std::lround(x(gaps[i + 1]))) continue;
      svg << 'H' << std::lround(x(gaps[i])) << 'V' << std::lround(y(in_a_run(i + 1)));
    }
    svg << "'/>\n";
  }
}

std::string Chart() {
  const std::vector<Workload> services = Measured();
  std::ostringstream svg;
  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='"
      << 60 + 220 * ((services.size() + 1) / 2)
      << "' font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' "
         "fill='white'/>\n<text x='10' y='20' font-size='14' font-weight='bold'>Gaps in the "
         "program's progress: how many in a run are at least this long</text>\n";
  for (const Mode& mode : kModes) {
    const long left = 10 + 160 * (&mode - kModes);
    svg << "<path d='M" << left << " 38h20' stroke-width='3' stroke='" << mode.colour
        << "'/><text x='" << left + 25 << "' y='42'>" << mode.name << "</text>\n";
  }
  for (size_t i = 0; i < services.size(); ++i) {
    svg << "<g transform='translate(" << 45 + 355 * (i % 2) << ' ' << 85 + 220 * (i / 2) << ")'>\n";
    DrawPanel(svg, services[i]);
    svg << "</g>\n";
  }
  return svg.str() + "</svg>\n";
}

}  // namespace

std::vector<Workload> Services() {
  const std::string in_c = GCOFFLOAD_BINARY_DIR "/tests/bin/libgc_service";
  return {{"services", "C-service", {in_c, "1100000", "9000"}},
          {"services",
           "Guile-service",
           {"guile-3.0", "-c", "(load-compiled \"" + Compiled("service.go") + "\")", "1000000",
            "9000"}},
          {"services",
           "ECL-service",
           {"ecl", "--norc", "--eval",
            "(progn (load \"" + Compiled("service.fas") + "\" :verbose nil) (ext:quit))", "--",
            "800000", "6000"}},
          {"services",
           "Nix-service",
           {"nix-instantiate", "--store", "dummy://", "--eval", "--arg", "records", "600000",
            "--arg", "batches", "9000", Input("bench/service.nix")}}};
}

json MeasurePauses(const Workload& workload) {
  const DaemonProcess daemon({"--engine", "cpu"});
  json result = {{"same_output", true}};
  std::optional<json> first_output;
  const bool survives_incremental = SurvivesIncrementalMode(workload);
  for (int round = 0; round < kRuns; ++round) {
    for (size_t i = 0; i < std::size(kModes); ++i) {
      const Mode& mode = kModes[(round + i) % std::size(kModes)];
      if (&mode == &kIncremental && !survives_incremental) continue;
      const json sample = RunOnce(workload, mode, daemon);
      if (!first_output) first_output = sample["output"];
      if (sample["output"] != *first_output) result["same_output"] = false;
      result[mode.name].push_back(sample);
    }
  }
  return result;
}

void WritePausesPage() {
  WriteFile(GCOFFLOAD_SOURCE_DIR "/docs/pauses.svg", Chart());
  WriteFile(GCOFFLOAD_SOURCE_DIR "/docs/pauses.md",
            "# Pauses of libgc programs\n\nWritten by `./run bench runtimes services` on\n" +
                DescribeProcessor() + R"(.

![How many gaps in a run are at least so long, for each program and mode](pauses.svg)

Each program builds a table of records, answers requests, and reads the clock after every few dozen. A gap between
readings holds all that it waited for. The modes take turns, three times, at their defaults; incremental mode is
`GC_ENABLE_INCREMENTAL=1`. Figures are medians, with ranges.
)" + Modes());
}

}  // namespace gcoffload::test
