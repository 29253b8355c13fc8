// What the two benchmarks of this folder share. Each row's JSON stays in build/bench/runtimes, and
// serves until that row is run again.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tests/support/markdown.h"
#include "tests/support/process.h"

namespace gcoffload::test {

using cli::Fixed;
using cli::Row;
using nlohmann::json;
using Command = std::vector<std::string>;

inline constexpr int kRuns = 3;
inline constexpr char kResults[] = GCOFFLOAD_BINARY_DIR "/bench/runtimes/";

struct Workload {
  std::string table;
  std::string name;
  Command command;
  Command environment;
  double mib = 0;

  std::string file() const { return kResults + name + ".json"; }
  bool measured() const { return std::filesystem::exists(file()); }
  json result() const { return json::parse(ReadFile(file())); }
};

// pauses.cc
std::vector<Workload> Services();
json MeasurePauses(const Workload& workload);
void WritePausesPage();

inline std::string Input(const std::string& name) {
  return GCOFFLOAD_SOURCE_DIR "/tests/client/bindings/libgc/" + name;
}

inline Outcome Run(const Command& command, const Command& environment = {}) {
  Outcome outcome = RunProgram(command, environment);
  if (outcome.status != 0) throw std::runtime_error(command[0] + " failed: " + outcome.err);
  return outcome;
}

// Inputs that CompileInputs has made.
inline std::string Compiled(const std::string& name) { return kResults + name; }

inline std::vector<double> Sorted(const json& samples, const char* key) {
  std::vector<double> values;
  for (const json& sample : samples) values.push_back(sample.at(key));
  std::ranges::sort(values);
  return values;
}

inline double Median(const json& samples, const char* key) {
  return Sorted(samples, key)[samples.size() / 2];
}

inline std::string WithRange(const json& samples, const char* key, double unit, int decimals) {
  const std::vector<double> values = Sorted(samples, key);
  return Fixed(Median(samples, key) / unit, decimals) + " (" +
         Fixed(values.front() / unit, decimals) + "–" + Fixed(values.back() / unit, decimals) + ")";
}

}  // namespace gcoffload::test
