// What `compare` concludes from its samples. A sample is a run's report, with its wall and CPU
// time.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "client/bindings/common/counters.h"
#include "client/cli/table.h"

namespace gcoffload::cli {

using Samples = nlohmann::ordered_json;

inline std::vector<double> Sorted(const Samples& samples, const char* key) {
  std::vector<double> values;
  for (const auto& sample : samples) values.push_back(sample[key]);
  std::ranges::sort(values);
  return values;
}

inline double Median(const Samples& samples, const char* key) {
  const std::vector<double> values = Sorted(samples, key);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

enum class Change { kLower, kUnclear, kHigher };

// A difference counts only if every run of one kind beat every run of the other.
inline Change ChangeIn(const char* key, const Samples& native, const Samples& offloaded) {
  const std::vector<double> before = Sorted(native, key);
  const std::vector<double> after = Sorted(offloaded, key);
  if (before.size() < 3) return Change::kUnclear;
  if (after.back() < before.front()) return Change::kLower;
  return after.front() > before.back() ? Change::kHigher : Change::kUnclear;
}

struct Verdict {
  const char* name;
  std::string words;
};

inline Verdict JudgeByWallTime(const Samples& native, const Samples& offloaded) {
  switch (ChangeIn("wall_ms", native, offloaded)) {
    case Change::kLower:
      return {"faster", "It helps: every run was faster than every native one."};
    case Change::kHigher:
      return {"slower", "It hurts: every run was slower than every native one."};
    default:
      return {"unclear",
              "No clear difference in wall time: the runs overlap, or are fewer than three."};
  }
}

inline Verdict JudgeByCpuAndPauses(const Samples& native, const Samples& offloaded) {
  const Change cpu = ChangeIn("cpu_ms", native, offloaded);
  // A concurrent collector's pauses are so short that doubling them may matter to no one.
  const bool pauses_matter = std::abs(Median(offloaded, "pause_ms") - Median(native, "pause_ms")) >=
                             Median(native, "wall_ms") / 1000;
  const Change pauses = pauses_matter ? ChangeIn("pause_ms", native, offloaded) : Change::kUnclear;
  const auto amount = [](Change change) -> std::string {
    if (change == Change::kUnclear) return "no clear change in";
    return change == Change::kLower ? "less" : "more";
  };
  const std::string changes = amount(cpu) + " CPU time, and " + amount(pauses) + " time in pauses.";
  const bool gains = cpu == Change::kLower || pauses == Change::kLower;
  const bool loses = cpu == Change::kHigher || pauses == Change::kHigher;
  if (gains && loses) return {"unclear", "It is a trade: " + changes};
  if (gains) return {"faster", "It helps: " + changes};
  if (loses) return {"slower", "It hurts: " + changes};
  return {"unclear",
          "No clear difference in CPU time or pauses: the runs overlap, or are fewer than three."};
}

// A server's wall time is what --duration made it.
inline Verdict Judge(const Samples& native, const Samples& offloaded, bool is_server) {
  if (Sorted(offloaded, "offloaded").back() == 0) {
    return {"not_offloaded", "It does not help: nothing was offloaded."};
  }
  return (is_server ? JudgeByCpuAndPauses : JudgeByWallTime)(native, offloaded);
}

inline constexpr char kCollectorToTry[] =
    "try -XX:+UseShenandoahGC, which marks the whole heap in each cycle.";

// For a JVM whose pauses are young collections but for a twentieth, going by its time in marking.
inline std::optional<std::string> AdviceOnYoungCollections(const Samples& native) {
  const auto& last = native.back();
  const bool is_libgc = last["collections"] != 0 && !last.contains("cycles");
  const bool is_shenandoah =
      last.contains("cycles") &&
      last["cycles"].contains(binding::kCycleKindNames[binding::kShenandoahConcurrent]);
  const double pause_ms = Median(native, "pause_ms");
  if (is_libgc || is_shenandoah || Median(native, "mark_ms") >= pause_ms / 20) return std::nullopt;
  return "This JVM's collector spends its time, " +
         Fixed(100 * pause_ms / Median(native, "wall_ms"), 1, "%") +
         " of the run, in young collections, which are never offloaded. If that is too much, " +
         kCollectorToTry;
}

}  // namespace gcoffload::cli
