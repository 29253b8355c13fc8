// Chooses, for each collection, between the daemon and the runtime's own marker.
//
// Only one of them marks a collection, so the other's cost is estimated from its last few. The
// binding gives each collection's `work`, as the time that it would expect of the daemon, and costs
// are scaled by that. The cheaper marker gets the next collection, with three provisos:
//
//   A cost is believed only for a heap of about the size that it was measured on, and only the best
//   of the last few counts, as noise never takes time away, unless the latest is beyond noise. A
//   daemon's first is cold: it counts half. The runtime's cost grows with the heap as it has been
//   seen to. Until then its CPU time is taken to, but not its pause, which one long list may set.
//   The loser gets a collection again once a small share of the time since will pay for the loss.
//
// Not thread-safe; safe inside a pause.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>

namespace gcoffload::binding {

using Seconds = std::chrono::duration<double>;

struct Cost {
  Seconds wall{};
  Seconds cpu{};  // with the daemon's
};

class Policy {
 public:
  // A pause is judged by its length, and a concurrent mark by its CPU time.
  enum class Goal { kShortPause, kLittleCpu };

  explicit Policy(Goal goal) : goal_(goal) {}

  bool ShouldOffload() const;
  // As opposed to being worth a look.
  bool ExpectsToWin() const;

  // One of these follows each collection.
  void NoteOwn(Cost cost, Seconds work);
  void NoteOffloaded(Cost cost, Seconds work);
  // The daemon cost time and did not finish, or was too late, which says nothing of its speed.
  void NoteFailure(Cost cost);

  // Estimates for the next collection. The first is zero while it is unknown.
  Cost own() const { return Own().value_or(Cost()); }
  Cost daemon() const;
  Seconds gain() const { return Judged(own()) - Judged(daemon()); }
  Seconds saved_cpu() const { return saved_cpu_; }
  // What the daemon would have saved since it last marked, or since ForgetMissed.
  Seconds missed() const { return missed_; }
  void ForgetMissed() { missed_ = {}; }

 private:
  struct Sample {
    Cost cost;
    Seconds work{};
  };
  using Samples = std::array<Sample, 3>;  // the latest first

  Seconds Judged(Cost cost) const { return goal_ == Goal::kShortPause ? cost.wall : cost.cpu; }
  // The cheapest for its work, of those within this factor of `work`.
  const Sample* Best(const Samples& samples, Seconds work, double factor) const;
  std::optional<Cost> Own() const;
  bool CanPayFor(Seconds loss) const;
  void Advance(bool offloaded, Cost cost);

  const Goal goal_;
  Seconds work_{};
  Samples own_{};
  Samples daemon_{};
  bool was_cold_ = false;                                  // the latest of those
  Sample smaller_own_;                                     // of a heap well below the latest's size
  double own_growth_ = goal_ == Goal::kLittleCpu ? 1 : 0;  // 1: in proportion to the work

  // The latest collections that one marker has had in a row.
  bool offloading_ = false;
  uint32_t streak_ = 0;
  Seconds streak_cost_{};

  uint32_t resting_ = 0;  // collections, after a failure
  uint32_t next_rest_ = 1;
  Seconds saved_cpu_{};
  Seconds missed_{};
};

}  // namespace gcoffload::binding
