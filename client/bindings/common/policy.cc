#include "client/bindings/common/policy.h"

#include <algorithm>
#include <utility>

namespace gcoffload::binding {
namespace {

struct Tuning {
  // The daemon gets its first trial on a heap if the forecast is below this much of the own cost.
  double first_trial;
  // Of the time spent, what may go into looking at the daemon, and at the runtime's own marker.
  double share_for_looks;
  double share_for_own_looks;
  uint32_t shortest_streak;  // between looks at the daemon
  // The runtime's cost is believed for heaps within this factor of the one that it was measured on.
  double own_comparable;
};
// Like pauses differ by a quarter: see the ranges in docs/runtimes.md.
constexpr Tuning kForPauses{0.8, 0.05, 0.05, 8, 8};
// The program runs on through a lost trial. But a slower cycle among fast ones sets the latency
// tail. A small heap's mark may be mostly page faults, which do not grow with the heap.
constexpr Tuning kForCpu{1.5, 0.1, 0.01, 2, 4};

const Tuning& TuningFor(Policy::Goal goal) {
  return goal == Policy::Goal::kShortPause ? kForPauses : kForCpu;
}

constexpr uint32_t kShortestStreakOfOffloads = 10;
// Heaps that differ by more say nothing of each other.
constexpr double kComparable = 4;
// Those that differ by less are the same heap.
constexpr double kAlike = 1.4;
// Noise does not multiply CPU time by more, so the heap has changed its shape.
constexpr double kMostNoise = 3;
constexpr double kColdShare = 0.5;
// No pause is given to a daemon that seems this much slower.
constexpr double kHopeless = 2;
constexpr uint32_t kLongestRest = 64;

Cost operator*(Cost cost, double factor) { return {cost.wall * factor, cost.cpu * factor}; }

bool AreWithin(double factor, Seconds one, Seconds other) {
  return one < factor * other && other < factor * one;
}

template <typename Samples>
void Add(Samples& samples, typename Samples::value_type sample) {
  std::shift_right(samples.begin(), samples.end(), 1);
  samples[0] = sample;
}

}  // namespace

const Policy::Sample* Policy::Best(const Samples& samples, Seconds work, double factor) const {
  const Sample* best = nullptr;
  for (const Sample& sample : samples) {
    if (!AreWithin(factor, sample.work, work)) continue;
    if (best == nullptr || Judged(sample.cost) / sample.work < Judged(best->cost) / best->work) {
      best = &sample;
    }
  }
  return best;
}

std::optional<Cost> Policy::Own() const {
  const Sample& latest = own_[0];
  if (!AreWithin(TuningFor(goal_).own_comparable, latest.work, work_)) return std::nullopt;
  const Sample& best = *Best(own_, latest.work, kAlike);
  const double beyond_noise = std::max(1.0, latest.cost.cpu / (kMostNoise * best.cost.cpu));
  const double scale = work_ / best.work;
  return best.cost * (beyond_noise * std::min(scale, 1 + own_growth_ * std::max(scale - 1, 0.0)));
}

Cost Policy::daemon() const {
  const Sample* const best = Best(daemon_, work_, kComparable);
  return best != nullptr ? best->cost * (work_ / best->work) : Cost{work_, work_};
}

bool Policy::ExpectsToWin() const {
  const Tuning& tuning = TuningFor(goal_);
  const bool measured = Best(daemon_, work_, kComparable) != nullptr;
  return Judged(daemon()) < (measured ? 1 : tuning.first_trial) * Judged(own());
}

bool Policy::CanPayFor(Seconds loss) const {
  const Tuning& tuning = TuningFor(goal_);
  if (offloading_) {
    return streak_ >= kShortestStreakOfOffloads &&
           loss <= tuning.share_for_own_looks * streak_cost_;
  }
  return streak_ >= tuning.shortest_streak && loss <= tuning.share_for_looks * streak_cost_;
}

bool Policy::ShouldOffload() const {
  if (resting_ != 0 || !Own()) return false;
  if (ExpectsToWin()) return !offloading_ || !CanPayFor(gain());
  const bool hopeless =
      goal_ == Goal::kShortPause && std::min(work_, daemon().wall) > kHopeless * own().wall;
  return !offloading_ && !hopeless && CanPayFor(-gain());
}

void Policy::Advance(bool offloaded, Cost cost) {
  if (std::exchange(offloading_, offloaded) != offloaded) {
    streak_ = 0;
    streak_cost_ = {};
  }
  ++streak_;
  streak_cost_ += Judged(cost);
}

void Policy::NoteOwn(Cost cost, Seconds work) {
  work_ = work;
  Add(own_, {cost, work});
  if (work > kAlike * smaller_own_.work && smaller_own_.work.count() > 0) {
    const double growth = Judged(cost) / Judged(smaller_own_.cost) - 1;
    own_growth_ = std::clamp(growth / (work / smaller_own_.work - 1), 0.0, 1.0);
  }
  if (!AreWithin(kAlike, work, smaller_own_.work) || Judged(cost) < Judged(smaller_own_.cost)) {
    smaller_own_ = own_[0];
  }
  missed_ += std::max(gain(), Seconds::zero());
  if (resting_ != 0) --resting_;
  Advance(false, cost);
}

void Policy::NoteOffloaded(Cost cost, Seconds work) {
  const Cost expected = own();
  work_ = work;
  saved_cpu_ += Own().value_or(expected).cpu - cost.cpu;
  // The allowance for a cold sample lasts until there is another.
  if (std::exchange(was_cold_, false)) daemon_[0].cost = daemon_[0].cost * (1 / kColdShare);
  was_cold_ = Best(daemon_, work, kComparable) == nullptr;
  Add(daemon_, {cost * (was_cold_ ? kColdShare : 1), work});
  missed_ = {};
  next_rest_ = 1;
  Advance(true, cost);
}

void Policy::NoteFailure(Cost cost) {
  saved_cpu_ -= std::max(cost.cpu - own().cpu, Seconds::zero());
  resting_ = std::exchange(next_rest_, std::min(2 * next_rest_, kLongestRest));
  Advance(false, {});
}

}  // namespace gcoffload::binding
