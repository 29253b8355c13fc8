// runtimes_bench [ROW...]: measures those rows or tables, or all, and writes docs/runtimes.md and
// docs/pauses.md. The rows of the first are runs of `gcoffload compare`.
#include <iostream>

#include "tests/client/bindings/libgc/bench/results.h"

namespace gcoffload::test {
namespace {

constexpr int kCollections = 20;

Workload Shape(const std::string& table, const std::string& shape, int mib) {
  return {table,
          shape + "-" + std::to_string(mib),
          {GCOFFLOAD_BINARY_DIR "/tests/bin/libgc_shapes", shape, std::to_string(mib),
           std::to_string(kCollections)},
          {table == "thresholds" ? "GCOFFLOAD_ALWAYS=1" : "GCOFFLOAD_ALWAYS=0"},
          static_cast<double>(mib)};
}

Command Guile(const std::string& size) {
  return {"guile-3.0", "-c", "(load-compiled \"" + Compiled("workload.go") + "\")", size};
}

std::vector<Workload> Workloads() {
  std::vector<Workload> all = {
      {"programs", "Guile", Guile("700000")},
      {"programs", "ECL", {"ecl", "--norc", "--shell", Input("workload.lisp"), "250000"}},
      {"programs",
       "Nix",
       {"nix-instantiate", "--store", "dummy://", "--eval", "--strict", "--arg", "size", "180000",
        Input("workload.nix")}},
      {"programs", "LilyPond", {"lilypond", "-s", "-o", kResults, Input("bench/workload.ly")}},
      {"programs", "Crystal", {"crystal", "build", "--no-codegen", Input("bench/workload.cr")}},
      {"programs", "poke", {"poke", "-q", "-L", Input("bench/workload.pk")}},
      {"programs", "Macaulay2", {"M2", "--script", Input("bench/workload.m2")}},
      Shape("shapes", "tree-shuffled", 48),
      Shape("shapes", "tree", 96),
      Shape("shapes", "list", 96),
      Shape("shapes", "gcj", 24),
      Shape("shapes", "buffers", 512),
      Shape("shapes", "roots", 128)};
  for (const char* shape : {"tree", "tree-shuffled"}) {
    for (const int mib : {4, 16, 32}) all.push_back(Shape("thresholds", shape, mib));
  }
  all.push_back(Shape("thresholds", "buffers", 256));
  return all;
}

void CompileInputs() {
  for (const auto& [from, to] :
       {std::pair("workload.scm", "workload.go"), {"bench/service.scm", "service.go"}}) {
    Run({"guile-3.0", "-c",
         "(compile-file \"" + Input(from) + "\" #:output-file \"" + Compiled(to) + "\")"});
  }
  Run({"ecl", "--norc", "-o", Compiled("service.fas"), "--compile", Input("bench/service.lisp")});
}

// The live data of Nix's runs differ by a quarter: a stale word keeps a dead list in most of them.
int RunsOf(const Workload& workload) {
  if (workload.table == "thresholds") return kRuns;
  return workload.name == "Nix" ? 11 : 5;
}

json Compare(const Workload& workload) {
  Command command = {Program("gcoffload"),
                     "compare",
                     "--json",
                     "--engine",
                     "cpu",
                     "--runs",
                     std::to_string(RunsOf(workload)),
                     "--"};
  command.insert(command.end(), workload.command.begin(), workload.command.end());
  return json::parse(Run(command, workload.environment).out);
}

void Measure(const Workload& workload, json (*measure)(const Workload&)) {
  std::cerr << workload.name << '\n';
  const json result = measure(workload);
  if (!result["same_output"]) {
    throw std::runtime_error(workload.name + " printed something else when offloaded");
  }
  WriteFile(workload.file(), result.dump());
}

std::string Ratio(const json& result, const char* mode, const char* key) {
  return Fixed(result["native"][key].get<double>() / result[mode][key].get<double>(), 2, "x");
}

std::string Cell(const json& result, const char* mode, const char* key, double unit, int decimals) {
  return WithRange(result[mode]["samples"], key, unit, decimals);
}

std::string Both(const json& result, const char* mode, const char* key, double unit, int decimals) {
  return Fixed(result["native"][key].get<double>() / unit, decimals) + " → " +
         Fixed(result[mode][key].get<double>() / unit, decimals);
}

// A mode's count of collections has the mode's name.
std::string Share(const json& result, const char* mode) {
  return Fixed(result[mode][mode], 0) + " of " + Fixed(result[mode]["collections"], 0);
}

Row RunRow(const json& result, const char* mode, const char* verdict) {
  return {Share(result, mode),
          Cell(result, "native", "wall_ms", 1000, 2),
          Cell(result, mode, "wall_ms", 1000, 2),
          Ratio(result, mode, "wall_ms"),
          result[verdict],
          Both(result, mode, "max_pause_ms", 1, 0),
          Both(result, mode, "cpu_ms", 1000, 1),
          Both(result, mode, "peak_resident_bytes", 0x1p20, 0)};
}

Row StoppingRow(const Workload&, const json& result) {
  return RunRow(result, "offloaded", "verdict");
}

Row ConcurrentRow(const Workload&, const json& result) {
  Row row = RunRow(result, "concurrent", "concurrent_verdict");
  row.erase(row.begin() + 1);
  return row;
}

Row MarkRow(const Workload&, const json& result) {
  return {Share(result, "offloaded"), Cell(result, "native", "mark_ms", 1, 0),
          Cell(result, "offloaded", "mark_ms", 1, 0), Ratio(result, "offloaded", "mark_ms"),
          Both(result, "offloaded", "peak_resident_bytes", 0x1p20, 0)};
}

Row ThresholdRow(const Workload& workload, const json& result) {
  const bool buffers = workload.name.starts_with("buffers");
  const double units = workload.mib * 0x1p20 / (buffers ? 4096 : 32);
  const double each_ms = result["offloaded"]["mark_ms"].get<double>() / kCollections;
  return {Cell(result, "native", "mark_ms", kCollections, 2),
          Cell(result, "offloaded", "mark_ms", kCollections, 2),
          Ratio(result, "offloaded", "mark_ms"),
          Fixed(each_ms * 1e6 / units, 1, buffers ? " a block" : " an object")};
}

std::string Table(const std::string& table, const Row& heading,
                  Row (*make_row)(const Workload&, const json&)) {
  std::vector<Row> rows = {heading};
  for (const Workload& workload : Workloads()) {
    if (workload.table != table || !workload.measured()) continue;
    Row& row = rows.emplace_back(make_row(workload, workload.result()));
    row.insert(row.begin(), workload.name);
  }
  return Markdown(rows);
}

std::string Page() {
  const Row marking = {"Workload",       "Offloaded", "Native marking, ms",
                       "With gcoffload", "Speed",     "Peak MiB"};
  return "# Results for libgc programs\n\nWritten by `./run bench runtimes programs shapes "
         "thresholds` on\n" +
         DescribeProcessor() + R"(.

Each row is `gcoffload compare --engine cpu` at the defaults: medians of 3 to 11 runs, with ranges. Arrows go from
native to gcoffload, and CPU time includes the daemon's. [Larger heaps](pauses.md) have their own page.

## Real programs
)" +
         Table("programs",
               {"Program", "Offloaded", "Native run, s", "With gcoffload", "Speed", "Verdict",
                "Longest pause, ms", "CPU, s", "Peak MiB"},
               StoppingRow) +
         R"(
With `--concurrent`:
)" +
         Table("programs",
               {"Program", "Concurrent", "Run, s", "Speed", "Verdict", "Longest pause, ms",
                "CPU, s", "Peak MiB"},
               ConcurrentRow) +
         R"(
## Hard shapes

A C program collects a heap of that shape and that many MiB )" +
         std::to_string(kCollections) + " times.\n" + Table("shapes", marking, MarkRow) + R"(
## Thresholds

One of its marks with `GCOFFLOAD_ALWAYS=1`. The adapter forecasts from these costs.
)" +
         Table("thresholds", {"Workload", "Native, ms", "Offloaded", "Speed", "Offloaded, ns"},
               ThresholdRow);
}

void Main(const Command& wanted) {
  std::vector<Workload> all = Services();
  const size_t services = all.size();
  std::ranges::copy(Workloads(), std::back_inserter(all));
  std::vector<bool> chosen(all.size(), wanted.empty());
  for (const std::string& name : wanted) {
    bool found = false;
    for (size_t i = 0; i < all.size(); ++i) {
      if (name == all[i].name || name == all[i].table) chosen[i] = found = true;
    }
    if (!found) throw std::runtime_error("there is no row or table " + name);
  }
  std::filesystem::create_directories(kResults);
  CompileInputs();
  for (size_t i = 0; i < all.size(); ++i) {
    if (!chosen[i]) continue;
    Measure(all[i], i < services ? MeasurePauses : Compare);
    i < services ? WritePausesPage() : WriteFile(GCOFFLOAD_SOURCE_DIR "/docs/runtimes.md", Page());
  }
}

}  // namespace
}  // namespace gcoffload::test

int main(int argc, char** argv) try {
  gcoffload::test::Main({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::cerr << "runtimes_bench: " << error.what() << '\n';
  return 1;
}
