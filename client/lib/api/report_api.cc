// gcoffload.h: reading what happened.
#include "client/lib/api/errors.h"
#include "client/lib/cycle/collection.h"
#include "shm/fallback_names.h"

using namespace gcoffload;
using namespace gcoffload::client;

namespace {

Status CheckReported(const char* function, const gco_heap* heap) {
  GCO_RETURN_IF_ERROR(NotNull(function, {heap}));
  GCO_RETURN_IF_ERROR(heap->collection.CheckBetweenCycles(function));
  if (heap->collection.report().phase_count != 0) return {};
  return {Code::kFailedPrecondition, "%s needs a cycle that has been released", function};
}

Status FindPhase(const char* function, const gco_heap* heap, uint32_t index, Phase& found) {
  GCO_RETURN_IF_ERROR(CheckReported(function, heap));
  uint32_t ran = 0;
  for (const PhaseInfo& info : kPhases) {
    found = info.phase;
    if (heap->collection.timings().wall(found) && ran++ == index) return {};
  }
  return {Code::kInvalidArgument, "there is no phase %u, as %u ran", index, ran};
}

}  // namespace

const char* gco_engine_name(uint32_t engine) {
  constexpr const char* kNames[] = {"local", "cpu", "cuda"};
  return engine < std::size(kNames) ? kNames[engine] : nullptr;
}

const char* gco_fallback_name(uint32_t fallback) {
  return fallback < kFallbackCount ? kFallbackNames[fallback] : nullptr;
}

gco_status gco_report_get(const gco_heap* heap, gco_report* report) {
  GCO_TRY(CheckReported(__func__, heap));
  return Result(WriteStruct("gco_report", heap->collection.report(), report));
}

uint64_t gco_daemon_cpu_ns(const gco_heap* heap) {
  return heap != nullptr ? heap->collection.daemon_cpu_ns() : 0;
}

uint64_t gco_fallback_count(const gco_heap* heap, uint32_t fallback) {
  if (heap == nullptr || fallback >= kFallbackCount) return 0;
  return heap->collection.fallback_counts()[fallback];
}

gco_status gco_phase_get(const gco_heap* heap, uint32_t index, gco_phase* phase) {
  Phase found{};
  GCO_TRY(FindPhase(__func__, heap, index, found));
  const PhaseTimings& timings = heap->collection.timings();
  return Result(WriteStruct("gco_phase",
                            {.depth = InfoOf(found).depth,
                             .name = InfoOf(found).name,
                             .wall_ns = Nanoseconds(*timings.wall(found)),
                             .worker_count = static_cast<uint32_t>(timings.workers(found).size())},
                            phase));
}

gco_status gco_worker_get(const gco_heap* heap, uint32_t phase_index, uint32_t worker_index,
                          gco_worker* worker) {
  Phase found{};
  GCO_TRY(FindPhase(__func__, heap, phase_index, found));
  const std::span<const WorkerTiming> workers = heap->collection.timings().workers(found);
  if (worker_index >= workers.size()) {
    return Result({Code::kInvalidArgument, "the phase has no worker %u", worker_index});
  }
  const WorkerTiming& part = workers[worker_index];
  return Result(WriteStruct("gco_worker",
                            {.ran = part.ran,
                             .time_ns = Nanoseconds(part.time),
                             .objects = part.objects,
                             .steals = part.steals},
                            worker));
}

size_t gco_timings_format(const gco_heap* heap, char* buffer, size_t size) {
  if (buffer == nullptr) size = 0;
  if (size != 0) buffer[0] = '\0';
  return heap != nullptr ? heap->collection.timings().Format({buffer, size}) : 0;
}
