// Follows libgc's collections, decides for each whether the daemon marks, and counts what happened.
// It lives on malloc's heap, because libgc scans every library's data for roots.
#pragma once

#include <optional>

#include "client/bindings/common/settings.h"
#include "client/bindings/common/tally.h"
#include "client/bindings/libgc/forecast.h"
#include "client/bindings/libgc/offload.h"
#include "client/bindings/libgc/rounds.h"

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
    uint32_t reason = GCO_FALLBACK_NONE;
    binding::StopCause stop_cause = binding::kNoTracking;
    bool hooked = false;
    bool roots_pushed = false;
    bool daemon_did_most = true;
    GC_push_other_roots_proc programs_pusher = nullptr;
    std::optional<Clock::time_point> mark_start;
    Clock::duration setup{};  // what is done only once, such as sharing
    Clock::duration marking{};
    bool finished = false;
  };

  void Decide(bool interruptible);
  uint32_t Check(bool interruptible);
  bool IsWorthOffloading() const;
  uint32_t GetReady();
  void BeginMark();
  uint32_t Mark();
  void EndMark(bool finished);
  void Learn();
  void EndPause();

  const Hooks hooks_;
  const binding::Settings settings_ = binding::Settings::FromEnvironment();
  binding::Tally tally_;
  Connection connection_;
  const Libgc& libgc_ = connection_.libgc();
  Arena& arena_ = connection_.arena();
  std::optional<Rounds> rounds_;

  binding::BackOff back_off_;
  Forecast forecast_;
  Clock::duration mark_at_forecast_{};
  Clock::duration until_forecast_{};
  uint64_t epoch_seen_ = 0;
  std::atomic<Clock::rep> unsharing_time_ = 0;  // a fork may come on any thread

  std::optional<Collection> collection_;
  std::optional<Offload> offload_;
  std::optional<SecondMark> second_mark_;
};

}  // namespace gcoffload::libgc
