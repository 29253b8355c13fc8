// Follows libgc's collections, decides for each whether the daemon marks, and counts what happened.
// It lives on malloc's heap, because libgc scans every library's data for roots.
#pragma once

#include <optional>

#include "client/bindings/common/settings.h"
#include "client/bindings/common/tally.h"
#include "client/bindings/libgc/forecast.h"
#include "client/bindings/libgc/rounds.h"
#include "client/bindings/libgc/stopped_mark.h"

namespace gcoffload::libgc {

class Adapter {
 public:
  // Plain functions for libgc to call, which call the members of the same names.
  struct Hooks {
    GC_push_other_roots_proc push_roots;
    GC_mark_proc rewind;
    GC_stop_func should_stop;  // for Rounds
  };

  // When libgc first asks for memory.
  Adapter(Library library, Hooks hooks);

  const Libgc& libgc() const { return libgc_; }
  Arena& arena() { return arena_; }
  // Null unless marks can run beside the program.
  Rounds* rounds() { return rounds_ ? &*rounds_ : nullptr; }

  // In place of libgc's mmap; null if that is to go ahead.
  void* Allocate(size_t size, int protection);
  void BeforeFork();
  void LeaveForSandbox() { connection_.LeaveForSandbox(); }
  // Asked every few kilobytes that a thread allocates, without libgc's lock.
  bool IsTendingDue();
  void TendMemory();

  // These come with libgc's lock held. An `interruptible` mark must poll a stop function.
  void OnEvent(GC_EventType event, bool interruptible);
  void PushRoots();
  StackEntry* Rewind();

 private:
  // What is known of the stop-the-world collection in progress.
  struct Collection {
    Clock::time_point start;
    bool announced = false;  // by GC_EVENT_START, which an incremental step lacks
    bool decided = false;
    Reason reason = kNoReason;
    binding::StopCause stop_cause = binding::kNoTracking;
    bool hooked = false;
    bool roots_pushed = false;
    bool daemon_did_most = true;
    GC_push_other_roots_proc programs_pusher = nullptr;
    std::optional<Clock::time_point> mark_start;
    Clock::duration setup{};  // what is done only once, such as sharing
    Clock::duration marking{};
    binding::Seconds cpu_at_start{};
    binding::Seconds cpu{};  // of the whole process, while the world was stopped
    bool finished = false;
  };

  void Decide(bool interruptible);
  Reason Check(bool interruptible);
  bool IsWorthOffloading();
  Reason GetReady();
  void BeginMark();
  Reason Mark();
  void EndMark(bool finished);
  bool IsLearning() const {
    return settings_.backs_off() && connection_.has_layout() && !connection_.given_up();
  }
  void Learn();
  void EndPause();

  const Hooks hooks_;
  binding::Tally tally_;
  const binding::Settings settings_ = binding::Settings::FromEnvironment(tally_);
  Connection connection_;
  const Libgc& libgc_ = connection_.libgc();
  Arena& arena_ = connection_.arena();
  std::optional<Rounds> rounds_;

  binding::Policy policy_{binding::Policy::Goal::kShortPause};
  binding::Seconds forecast_{};
  Clock::duration mark_at_forecast_{};
  Clock::duration until_forecast_{};
  uint64_t epoch_seen_ = 0;
  Clock::time_point next_account_;
  // These only space the work, so they are relaxed.
  std::atomic<uint32_t> refills_ = 0;
  std::atomic<Clock::time_point> next_tending_{};
  std::atomic<bool> wants_huge_pages_ = false;

  std::optional<Collection> collection_;
  std::optional<StoppedMark> mark_;
  std::optional<SecondMark> second_mark_;
};

}  // namespace gcoffload::libgc
