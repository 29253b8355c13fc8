// One tenant's closures on a gang of CPU workers.
//
// Each worker marks from a private stack, in bursts of some microseconds. Between bursts it looks
// up: if another worker is idle it puts half of its stack on its shelf, and if its turn is over,
// all of it. A worker that runs dry takes from the roots or the shelves, which are the
// task's offers. Nothing here calls malloc.
#pragma once

#include "kernels/cpu/gang.h"
#include "kernels/cpu/slot_finder.h"
#include "kernels/cpu/waypoints.h"
#include "kernels/cpu/windows.h"
#include "kernels/cpu/worker_state.h"
#include "kernels/cycle/engine.h"
#include "kernels/cycle/worker_state_set.h"

namespace gcoffload {

// Whether moving the marks of this many chunks is worth waking workers for.
constexpr bool IsWorthMovingInParallel(size_t chunks) { return chunks >= 128; }

class CpuTracer final : public Tracer, private Gang::Task {
 public:
  explicit CpuTracer(Gang& gang) : gang_(gang), states_(gang.workers()) {}

  Status Trace(Job& job) override { return TraceUntil(job, Phase::kMark, SIZE_MAX); }
  Status FindSlots(Job& job, const SlotQuery& query, PageVector<VmAddress>& found) override {
    return slot_finder_.Find(job, query, found);
  }
  void Suspend() override;
  void Release() override;

  // For an engine that hands over narrow work. Stops early, with the rest of the work in the job's
  // frontier, once a worker holds `width` entries.
  Status TraceUntil(Job& job, Phase phase, size_t width);

 private:
  Status Mark(Phase phase);
  void Work(uint32_t worker) override;
  bool Equip(WorkerState& state);
  int64_t ChangesToName() const;
  uint32_t workers() const { return std::min(gang_.workers(), job_->most_workers); }
  void WorkUntilDone(uint32_t worker, WorkerState& state, Gang::Turn turn);
  bool FindWork(uint32_t worker, WorkerState& state);
  bool SettleWeak(WorkerState& state);
  bool TakeRoots(WorkerState& state);
  bool Steal(uint32_t worker, WorkerState& state);
  void Shelve(WorkerState& state, bool everything);
  bool Refill(WorkerState& state);
  Status GatherFinds();
  Status AbsorbFinds(WorkerState& state);
  uint64_t CountHeld(WorkerState& state);
  Status CheckUp(WorkerState& state, Clock::time_point now);
  void Stop(const Status& status, const Fault& fault = {});
  void Collect(Phase phase);
  bool HandBack(WorkerState& state);
  Status TakeFrontier(WorkerState& state);
  void Publish();

  Gang& gang_;
  WorkerStateSet<WorkerState> states_;
  Waypoints waypoints_;
  SlotFinder slot_finder_{gang_};

  uint64_t cycle_ = 1;
  bool has_windows_ = false;  // for this cycle
  Windows windows_;
  uint64_t bitmap_bytes_ = 0;

  Job* job_ = nullptr;
  size_t width_ = 0;
  std::mutex outcome_mutex_;
  Status outcome_;
  // Of the job's frontier, if there are many. Relaxed: it only deals out what was there before.
  alignas(64) std::atomic<int64_t> roots_left_ = 0;
  std::atomic<int64_t> held_ = 0;  // the sum of the workers' `counted`; only a count, so relaxed
  MarkGate gate_;
};

}  // namespace gcoffload
