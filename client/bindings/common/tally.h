// What happens in this process, for the counters of `gcoffload exec` if it runs under one, and for
// the daemon. Nothing is ever written to the program's streams. All but construction is safe inside
// a pause, on any thread.
#pragma once

#include <atomic>

#include "client/bindings/common/counters.h"
#include "client/bindings/common/policy.h"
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
  void CountDeclinedProcess(bool is_serial = false);
  // A line for people. One that is there already is not repeated.
  void Note(const char* line);
  // With kNoReason, as offloaded.
  void CountCollection(Reason reason);
  void CountCycle(CycleKind kind, Reason reason);
  // All that the agent does for a mark counts, in the pause or not.
  void AddMarkTime(Clock::duration time);
  // Names the part of that which a collection took. Only the first offload's counts.
  void NoteOffloadTime(Clock::duration time);
  // Work towards an offload, in a collection that is not offloaded.
  void NoteSetupTime(Clock::duration time);
  void AddSavedCpu(Seconds time);
  void CountPause(Clock::duration time);
  // With --concurrent, one of these follows each CountCollection.
  void CountConcurrent(uint32_t rounds, Clock::time_point last_pause, const PhaseEnds& ends);
  void CountStop(StopCause cause);
  // The first lost mark is noted.
  void CountComparison(const char* collector, uint64_t lost_marks, uintptr_t first_lost);

  void CountUpdate(bool offloaded);
  void CountUpdateComparison(uint64_t missed_slots, uintptr_t first_missed);
  void CountWrongBytes(uintptr_t region, uint64_t counted, uint64_t actual);

  // What the daemon has not heard, a reason at a time. One thread at a time takes it.
  struct Account {
    Reason reason;
    uint32_t cycles;
    Line note;
    int64_t saved_cpu_ns;
  };
  bool HasNews() const { return has_news_; }
  bool TakeAccount(Account& account);
  // The library has counted a cycle for the daemon itself.
  void NoteTold(Reason reason) { --untold_[reason]; }

 private:
  Counters unread_{};
  Counters* counters_ = &unread_;
  std::atomic<bool> tried_ = false;

  std::array<std::atomic<int32_t>, kReasonCount> untold_{};
  std::atomic<int64_t> saved_cpu_ns_ = 0;
  std::atomic<bool> has_news_ = false;
  // This process's first, which is written once.
  std::atomic_flag note_taken_;
  std::atomic<bool> has_note_ = false;
  Line note_{};
};

}  // namespace gcoffload::binding
