// Side-by-side measurements. Contenders take turns, round after round, so that a noisy spell of the
// machine falls on all of them. Results are JSON; each measurement is a list of milliseconds.
#pragma once

#include <gcoffload.h>

#include <nlohmann/json.hpp>

#include "client/replay/replay_heap.h"
#include "tests/bench/fan_workload.h"
#include "tests/support/process.h"

namespace gcoffload::bench {

using Json = nlohmann::ordered_json;
using Samples = std::vector<double>;

inline constexpr uint32_t kNodes = 1 << 23;
inline constexpr int kRounds = 3;
// Rounds, where a contender's heap is built only once.
inline constexpr int kTurns = 7;

double Median(Samples samples);

test::DaemonProcess StartDaemon(uint32_t threads, const std::string& loop = "auto");
gco_heap_options OptionsFor(const test::DaemonProcess& daemon);
// A cycle's pause. Throws unless it ran where it was meant to and marked `live` objects.
double Pause(const gco_report& report, uint64_t live, uint32_t flags = 0);
inline double Pause(replay::ReplayHeap& heap, uint64_t live, uint32_t flags = 0) {
  return Pause(heap.Collect(flags), live, flags);
}
std::unique_ptr<replay::Workload> Javac(const std::string& dump, bool weak_referents);

// Each in a process of its own.
Samples LibgcMarks(const replay::ShapeWorkload& shape, uint32_t threads);
Samples LibgcMarks(const FanWorkload& fan, uint32_t threads);
Samples HotSpotMarks(const std::string& collector, uint32_t threads, const std::string& heap);
// Reading `nodes` nodes with no dependencies between the reads.
double ReadLimit(uint32_t nodes, bool at_random);

Json MeasureShapes(const std::string& javac_dump);
Json MeasureLoops(const std::string& javac_dump);
Json MeasureCores(const std::string& javac_dump);
Json MeasureCosts();
Json MeasureService();

// The tables and the chart for docs/.
std::string Page(const Json& results);
// Of the parts that are for work on the engine, and not for its manual.
std::string TuningTables(const Json& results);
std::string Chart(const Json& shapes);

}  // namespace gcoffload::bench
