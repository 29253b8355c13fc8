// Adds what happens in this process to the counters of `gcoffload exec`, if it runs under one.
// Counting is safe inside a pause.
#pragma once

#include <atomic>

#include "client/bindings/common/counters.h"
#include "shm/deadline.h"

namespace gcoffload::binding {

// When each phase of a pause ended.
using PhaseEnds = std::array<Clock::time_point, kPausePhaseNames.size()>;

class Tally {
 public:
  Tally();
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally();

  void CountProcess(bool started);
  void CountDeclinedProcess();
  // With GCO_FALLBACK_NONE, as offloaded.
  void CountCollection(uint32_t reason);
  void CountCycle(CycleKind kind, uint32_t reason);
  // All that the agent does for a mark counts, in the pause or not.
  void AddMarkTime(Clock::duration time);
  // Names the part of that which a collection took. Only the first offload's counts.
  void NoteOffloadTime(Clock::duration time);
  // Work towards an offload, in a collection that is not offloaded.
  void NoteSetupTime(Clock::duration time);
  void CountPause(Clock::duration time);
  // With --concurrent, one of these follows each CountCollection.
  void CountConcurrent(uint32_t rounds, Clock::time_point last_pause, const PhaseEnds& ends);
  void CountStop(StopCause cause);
  // Lost marks are also named on standard error.
  void CountComparison(const char* collector, uint64_t lost_marks, uintptr_t first_lost);

 private:
  Counters unread_{};
  Counters* counters_ = &unread_;
  std::atomic<bool> tried_ = false;
};

}  // namespace gcoffload::binding
