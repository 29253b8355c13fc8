#include "client/bindings/common/back_off.h"

#include <algorithm>
#include <utility>

namespace gcoffload::binding {
namespace {

// Half of the tenth by which marking may be slower; the rest is for errors in the estimates.
constexpr double kAllowance = 0.05;
// How much faster the daemon must seem before it takes over. Like collections differ by about this
// much: see the ranges in docs/runtimes.md.
constexpr double kMargin = 1.25;
// A daemon that seems slower than this is not worth a look.
constexpr double kHopeless = 2;
// Collections between looks at the other marker, at least.
constexpr uint32_t kShortestStreak = 8;
// A heap that has grown this much is another heap.
constexpr double kGrowth = 8;
// In the runtime's own collections. Old savings must not pay for a long losing streak.
constexpr double kMostCredit = 30;

}  // namespace

bool BackOff::IsOwnEstimateStale() const {
  const bool may_be_losing =
      streak_ > 1 && unchecked_.took + daemon() > unchecked_.least_own + least_own();
  return may_be_losing || yardstick_ > kGrowth * yardstick_at_own_ ||
         (streak_ >= kShortestStreak && kAllowance * streak_time_ >= own());
}

bool BackOff::ExpectsToWin() const { return kMargin * daemon() < own(); }

bool BackOff::ShouldOffload(Seconds setup) const {
  if (own_rate_ == 0) return false;
  const bool ready = setup == Seconds::zero();
  if (offloading_ && ready) {
    // A first cycle is cold, so a narrow loss gets a second one.
    const bool wins = daemon() < own() || (streak_ == 1 && CanAfford(daemon() - own()));
    return wins && CanAfford(-own()) && !IsOwnEstimateStale();
  }
  if (ExpectsToWin()) {
    if (ready) return CanAfford(-own());
    // As in renting skis: buy once the rent has come to the price. How long the program will go
    // on is unknown, and this never costs more than twice the best choice.
    return missed_ >= setup && (!tried_ || CanAfford(setup));
  }
  return streak_ >= kShortestStreak && std::min(yardstick_, daemon()) < kHopeless * own() &&
         CanAfford(setup + std::max(own(), daemon()));
}

void BackOff::Advance(bool offloaded, Seconds took) {
  if (offloaded != offloading_) {
    offloading_ = offloaded;
    streak_ = 0;
    streak_time_ = {};
  }
  ++streak_;
  streak_time_ += took;
  balance_ = std::min(balance_ + kAllowance * least_own(), kMostCredit * own());
}

void BackOff::NoteOwn(Seconds took, Seconds yardstick) {
  const double rate = took / yardstick;
  // This mark shows how far the runtime's time did grow, so the savings held back are paid now.
  const Unchecked since = std::exchange(unchecked_, {});
  const Seconds confirmed_own = std::min(rate, own_rate_) * since.yardstick;
  balance_ += std::max(confirmed_own - since.least_own, Seconds::zero());
  // Noise only ever adds time, and would flatter the daemon.
  own_rate_ = !offloading_ && streak_ > 0 ? std::min(rate, last_own_rate_) : rate;
  last_own_rate_ = rate;
  yardstick_at_own_ = yardstick_ = yardstick;
  missed_ += std::max(own() - daemon(), Seconds::zero());
  Advance(false, took);
}

void BackOff::NoteOffloaded(Seconds took, Seconds yardstick) {
  const double rate = took / yardstick;
  daemon_rate_ = offloading_ && streak_ > 1 ? (daemon_rate_ + rate) / 2 : rate;
  yardstick_ = yardstick;
  if (tried_ || took < least_own()) balance_ += least_own() - took;
  unchecked_.yardstick += yardstick;
  unchecked_.least_own += least_own();
  unchecked_.took += took;
  tried_ = true;
  missed_ = {};
  Advance(true, took);
}

void BackOff::NoteFailure(Seconds took) {
  Spend(std::max(took - own(), Seconds::zero()));
  tried_ = true;
  Advance(false, took);
}

void BackOff::Spend(Seconds cost) {
  if (tried_) balance_ -= cost;
}

}  // namespace gcoffload::binding
