// The policy against simulated collectors, whose true times the test knows.
#include "client/bindings/common/back_off.h"

#include <gtest/gtest.h>

#include <random>

namespace gcoffload::binding {
namespace {

class Simulation {
 public:
  // Times get a tenth of noise.
  void Collect(int count, double own, double daemon) {
    for (int i = 0; i < count; ++i) {
      const Seconds setup(shared_ ? 0 : setup_cost);
      own_total += own;
      if (!back_off_.ShouldOffload(setup)) {
        total += own;
        back_off_.NoteOwn(Noisy(own), Seconds(forecast));
        continue;
      }
      // The first trial is set aside.
      total += offloaded++ == 0 ? own : daemon + setup.count();
      shares += !std::exchange(shared_, true);
      back_off_.Spend(setup);
      back_off_.NoteOffloaded(Noisy(daemon), Seconds(forecast));
    }
  }

  void Fork() {
    if (std::exchange(shared_, false)) back_off_.Spend(Seconds(setup_cost));
    back_off_.NoteUnshared();
  }

  double credit() const { return Seconds(back_off_.credit()).count(); }

  std::mt19937 random{1};
  double forecast = 1;
  double setup_cost = 4;
  double total = 0;
  double own_total = 0;
  int offloaded = 0;
  int shares = 0;

 private:
  Seconds Noisy(double time) {
    return Seconds(time * std::uniform_real_distribution(1.0, 1.1)(random));
  }

  BackOff back_off_;
  bool shared_ = false;
};

TEST(BackOff, KeepsMostOfAWin) {
  Simulation run;
  run.Collect(200, 3, 1);
  EXPECT_LT(run.total, 0.4 * run.own_total);
}

TEST(BackOff, NeverSharesAHeapThatIsForecastToLoseBadly) {
  Simulation run;
  run.Collect(1000, 0.3, 1);
  EXPECT_EQ(run.shares, 0);
}

TEST(BackOff, NeverSharesForAProgramThatForksBetweenCollections) {
  Simulation run;
  for (int i = 0; i < 100; ++i) {
    run.Collect(1, 2, 1);
    run.Fork();
  }
  EXPECT_EQ(run.shares, 0);
}

TEST(BackOff, LooksAgainInBothDirections) {
  Simulation run;
  run.Collect(50, 2, 3);
  const int trials = run.offloaded;
  EXPECT_LE(trials, 3);
  run.Collect(300, 2, 1);
  const int winning = run.offloaded;
  EXPECT_GT(winning - trials, 200);
  run.Collect(300, 0.3, 1);
  EXPECT_LT(run.offloaded - winning, 60);
}

TEST(BackOff, KeepsMostOfAWinWhileTheHeapGrows) {
  Simulation run;
  for (int i = 0; i < 30; ++i) {
    run.forecast *= 1.3;
    run.Collect(1, 3 * run.forecast, run.forecast);
  }
  EXPECT_LT(run.total, 0.5 * run.own_total);
}

// As where one long list sets the runtime's time, and its other threads have room for the rest.
TEST(BackOff, DoesNotTrustThatTheRuntimeSlowsDownAsTheHeapGrows) {
  for (const double growth : {1.05, 1.1, 1.2, 1.3}) {
    Simulation run;
    while (run.forecast < 8) {
      run.Collect(1, 6, 3 * run.forecast);
      run.forecast *= growth;
    }
    EXPECT_GT(run.offloaded, 1) << growth;
    EXPECT_LE(run.total, 1.1 * run.own_total) << growth;
  }
}

// Credit is spent on huge pages, so it must stand for time that was really saved.
TEST(BackOff, GivesNoCreditForASavingThatIsOnlyExtrapolated) {
  Simulation run;
  for (int i = 0; i < 8; ++i) {
    run.Collect(1, 6, 6);
    run.forecast *= 1.3;
  }
  EXPECT_GT(run.offloaded, 0);
  EXPECT_LE(run.credit(), 0.15 * run.own_total);
}

TEST(BackOff, AtNoPointCostsOverATenthMore) {
  for (uint32_t seed = 0; seed < 2000; ++seed) {
    Simulation run;
    run.random.seed(seed);
    const auto between = [&](double least, double most) {
      return std::exp(std::uniform_real_distribution(std::log(least), std::log(most))(run.random));
    };
    const double own = between(0.2, 10);
    const double daemon = between(0.3, 20);
    run.setup_cost = between(0.5, 50);
    for (int i = 0; i < 300; ++i) {
      run.Collect(1, own, daemon);
      if (seed % 2 == 0 && run.random() % 30 == 0) run.Fork();
      ASSERT_LE(run.total, 1.1 * run.own_total) << "seed " << seed << ", collection " << i;
    }
  }
}

}  // namespace
}  // namespace gcoffload::binding
