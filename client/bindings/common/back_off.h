// Chooses, for each collection, between the daemon and the runtime's own marker.
//
// Only one of them marks a collection, so the other's time must be estimated. The binding supplies
// a yardstick: its prediction of the daemon's time on the heap as it is. Each marker's last
// measured time, as a multiple of the yardstick then, estimates its time now. The daemon's starts
// at 1, so a heap that the runtime marks quickly is never offloaded at all.
//
// Estimates can be wrong, so an account bounds the harm. It is credited with what offloading has
// saved and with a twentieth of the runtime's own time, and charged with every loss. Sharing the
// heap again, and looking again at a daemon that lost, wait until the account can pay. Only the
// first trial is free.
//
// The runtime's time need not grow with the heap, as its idle threads may take the extra work. So
// a saving counts only against the time that was measured, until the runtime has marked again.
//
// Not thread-safe; safe inside a pause.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace gcoffload::binding {

using Seconds = std::chrono::duration<double>;

class BackOff {
 public:
  // `setup` is what must be spent before the daemon can mark, such as on sharing the heap.
  bool ShouldOffload(Seconds setup) const;
  // Whether the daemon is expected to win, as opposed to being worth a look.
  bool ExpectsToWin() const;
  // What may go into optional work that makes later collections faster.
  std::chrono::nanoseconds credit() const {
    return std::chrono::duration_cast<std::chrono::nanoseconds>(balance_);
  }
  // What the runtime's own marker is expected to take.
  std::chrono::nanoseconds own_time() const {
    return std::chrono::duration_cast<std::chrono::nanoseconds>(own());
  }

  // One of these follows each collection.
  void NoteOwn(Seconds took, Seconds yardstick);
  void NoteOffloaded(Seconds took, Seconds yardstick);
  // The daemon failed, which says nothing of its speed. `took` includes the runtime's own mark.
  void NoteFailure(Seconds took);

  void Spend(Seconds cost);
  // The heap had to become private, so time missed before is no argument for sharing it.
  void NoteUnshared() { missed_ = {}; }

 private:
  Seconds own() const { return own_rate_ * yardstick_; }
  Seconds daemon() const { return daemon_rate_ * yardstick_; }
  Seconds least_own() const { return own_rate_ * std::min(yardstick_, yardstick_at_own_); }
  bool CanAfford(Seconds cost) const { return balance_ >= cost; }
  bool IsOwnEstimateStale() const;
  void Advance(bool offloaded, Seconds took);

  Seconds yardstick_{};
  double own_rate_ = 0;
  double last_own_rate_ = 0;
  double daemon_rate_ = 1;
  Seconds yardstick_at_own_{};

  Seconds balance_{};
  Seconds missed_{};  // what the daemon would have saved so far
  bool tried_ = false;

  // The latest collections that one marker has had in a row.
  bool offloading_ = false;
  uint32_t streak_ = 0;
  Seconds streak_time_{};

  // Sums over the collections offloaded since the runtime last marked.
  struct Unchecked {
    Seconds yardstick{};
    Seconds least_own{};
    Seconds took{};
  } unchecked_;
};

}  // namespace gcoffload::binding
