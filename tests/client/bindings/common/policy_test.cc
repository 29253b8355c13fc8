// The policy against simulated collectors and recorded ones, whose true costs the test knows.
#include "client/bindings/common/policy.h"

#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <random>
#include <sstream>

namespace gcoffload::binding {
namespace {

using Goal = Policy::Goal;

class Simulation {
 public:
  explicit Simulation(Goal goal = Goal::kShortPause) : policy(goal) {}

  // Costs get a tenth of noise.
  void Collect(int count, double own, double daemon) {
    for (int i = 0; i < count; ++i) {
      own_total += own;
      if (policy.ShouldOffload()) {
        // A cold trial and its warm repeat are set aside.
        total += ++offloaded <= 2 ? std::min(own, daemon) : daemon;
        policy.NoteOffloaded(Noisy(daemon), Seconds(work));
      } else {
        total += own;
        policy.NoteOwn(Noisy(own), Seconds(work));
      }
    }
  }

  Policy policy;
  std::mt19937 random{1};
  double work = 1;
  double total = 0;
  double own_total = 0;
  int offloaded = 0;

 private:
  Cost Noisy(double time) {
    const Seconds noisy(time * std::uniform_real_distribution(1.0, 1.1)(random));
    return {noisy, noisy};
  }
};

TEST(Policy, KeepsMostOfAWinAndSaysWhatItSaved) {
  Simulation run;
  run.Collect(200, 3, 1);
  EXPECT_LT(run.total, 0.4 * run.own_total);
  EXPECT_NEAR(run.policy.saved_cpu().count(), run.own_total - run.total, 0.05 * run.own_total);
}

TEST(Policy, GivesNoPauseToADaemonThatIsForecastToLoseBadly) {
  Simulation run;
  run.Collect(1000, 0.3, 1);
  EXPECT_EQ(run.offloaded, 0);
}

TEST(Policy, JudgesAPauseByItsLengthAndAConcurrentMarkByItsCpuTime) {
  for (const Goal goal : {Goal::kShortPause, Goal::kLittleCpu}) {
    Policy policy(goal);
    policy.NoteOwn({.wall = Seconds(2), .cpu = Seconds(2)}, Seconds(1));
    for (int i = 0; i < 2; ++i) policy.NoteOffloaded({Seconds(3), Seconds(1)}, Seconds(1));
    EXPECT_EQ(policy.ShouldOffload(), goal == Goal::kLittleCpu);
  }
}

TEST(Policy, LooksAgainInBothDirections) {
  Simulation run;
  run.Collect(50, 2, 3);
  const int trials = run.offloaded;
  EXPECT_LE(trials, 6);
  run.Collect(300, 2, 1);
  const int winning = run.offloaded;
  EXPECT_GT(winning - trials, 200);
  run.Collect(300, 0.3, 1);
  EXPECT_LT(run.offloaded - winning, 60);
}

TEST(Policy, LetsNoColdTrialDecide) {
  Simulation run(Goal::kLittleCpu);
  run.Collect(2, 2, 3.5);
  ASSERT_EQ(run.offloaded, 1);
  run.Collect(28, 2, 1);
  EXPECT_GE(run.offloaded, 27);
}

TEST(Policy, LetsNoSmallHeapDecideForALargeOne) {
  Simulation run(Goal::kLittleCpu);
  run.work = 0.01;
  run.Collect(3, 0.02, 0.2);
  const int trials = run.offloaded;
  run.work = 1;
  run.Collect(25, 2, 1);
  EXPECT_GE(run.offloaded - trials, 22);
}

// One mark by the runtime, once the service is under load, would set its latency tail.
TEST(Policy, NeedsNoSecondLookAtAConcurrentMarkerForAHeapThatHasGrown) {
  Simulation run(Goal::kLittleCpu);
  run.Collect(1, 2.5, 1);
  run.work = 2.2;
  run.Collect(60, 5.5, 2.2);
  EXPECT_EQ(run.offloaded, 60);
}

// As in H2, whose first mark cost far more for its size than later ones.
TEST(Policy, DoesNotScaleASmallHeapsMarkUpIntoASaving) {
  Simulation run(Goal::kLittleCpu);
  run.work = 0.026;
  run.Collect(1, 0.21, 0.21);
  run.work = 0.15;
  run.Collect(40, 0.31, 0.25);
  EXPECT_GT(run.offloaded, 30);
  EXPECT_LT(run.policy.saved_cpu().count(), 2 * (run.own_total - run.total));
}

// As when a graph's nodes get their edges.
TEST(Policy, SeesAtOnceThatAHeapOfTheSameSizeHasBecomeHardToMark) {
  Simulation run;
  run.Collect(3, 0.9, 1);
  ASSERT_EQ(run.offloaded, 0);
  run.Collect(4, 6, 1);
  EXPECT_EQ(run.offloaded, 3);
}

TEST(Policy, IsNotSwayedByAPauseThatWaitedForACore) {
  Simulation run;
  run.Collect(3, 0.9, 1);
  run.policy.NoteOwn({.wall = Seconds(30), .cpu = Seconds(1)}, Seconds(1));
  EXPECT_FALSE(run.policy.ShouldOffload());
}

TEST(Policy, KeepsMostOfAWinWhileTheHeapGrows) {
  Simulation run;
  for (int i = 0; i < 30; ++i) {
    run.work *= 1.3;
    run.Collect(1, 3 * run.work, run.work);
  }
  EXPECT_LT(run.total, 0.5 * run.own_total);
}

// As where one long list sets the runtime's time, and its other threads have room for the rest.
TEST(Policy, DoesNotTrustThatTheRuntimeSlowsDownAsTheHeapGrows) {
  for (const double growth : {1.05, 1.1, 1.2, 1.3}) {
    Simulation run;
    while (run.work < 8) {
      run.Collect(1, 6, 3 * run.work);
      run.work *= growth;
    }
    EXPECT_GT(run.offloaded, 1) << growth;
    EXPECT_LE(run.total, 1.1 * run.own_total) << growth;
  }
}

TEST(Policy, RestsEverLongerAfterFailures) {
  Policy policy(Goal::kLittleCpu);
  int failures = 0;
  for (int i = 0; i < 200; ++i) {
    if (!policy.ShouldOffload()) {
      policy.NoteOwn({Seconds(3), Seconds(3)}, Seconds(1));
    } else {
      policy.NoteFailure({Seconds(4), Seconds(4)});
      ++failures;
    }
  }
  EXPECT_GE(failures, 5);
  EXPECT_LE(failures, 10);
  EXPECT_EQ(policy.saved_cpu(), Seconds(-failures));
}

TEST(Policy, AtNoPointMakesPausesOverATenthLonger) {
  for (uint32_t seed = 0; seed < 2000; ++seed) {
    Simulation run;
    run.random.seed(seed);
    const auto between = [&](double least, double most) {
      return std::exp(std::uniform_real_distribution(std::log(least), std::log(most))(run.random));
    };
    const double own = between(0.2, 10);
    const double daemon = between(0.3, 20);
    for (int i = 0; i < 300; ++i) {
      run.Collect(1, own, daemon);
      ASSERT_LE(run.total, 1.1 * run.own_total) << "seed " << seed << ", collection " << i;
    }
  }
}

struct Recorded {
  Seconds work;
  Cost cost;
};

std::istream& operator>>(std::istream& in, Recorded& mark) {
  for (Seconds* time : {&mark.work, &mark.cost.wall, &mark.cost.cpu}) {
    double milliseconds = 0;
    in >> milliseconds;
    *time = Seconds(milliseconds / 1000);
  }
  return in;
}

// Each mark by HotSpot, and by the daemon.
using Trace = std::vector<std::pair<Recorded, Recorded>>;

std::map<std::string, Trace> ReadTraces() {
  std::map<std::string, Trace> traces;
  std::ifstream file(GCOFFLOAD_SOURCE_DIR "/tests/client/bindings/common/service_traces.txt");
  for (std::string line, service; getline(file, line);) {
    Trace::value_type marks;
    if (!line.starts_with('#') &&
        std::istringstream(line) >> service >> marks.first >> marks.second)
      traces[service].push_back(marks);
  }
  return traces;
}

struct Replayed {
  double share_offloaded;
  double cpu_over_own;
};

// Its later half comes again and again, as a service goes on under its load.
Replayed Replay(Trace trace, size_t marks, double daemon_slowdown) {
  for (size_t again = trace.size() / 2; trace.size() < marks; ++again)
    trace.push_back(trace[again]);
  Policy policy(Goal::kLittleCpu);
  double offloaded = 0;
  Seconds cpu{};
  Seconds own_cpu{};
  for (const auto& [own, daemon] : trace) {
    own_cpu += own.cost.cpu;
    if (policy.ShouldOffload()) {
      ++offloaded;
      cpu += daemon.cost.cpu * daemon_slowdown;
      policy.NoteOffloaded({daemon.cost.wall * daemon_slowdown, daemon.cost.cpu * daemon_slowdown},
                           daemon.work);
    } else {
      cpu += own.cost.cpu;
      policy.NoteOwn(own.cost, own.work);
    }
  }
  return {offloaded / static_cast<double>(trace.size()), cpu / own_cpu};
}

TEST(Policy, OffloadsMostMarksOfRealServicesFromTheirStart) {
  const auto traces = ReadTraces();
  ASSERT_EQ(traces.size(), 4);
  for (const auto& [service, trace] : traces) {
    const Replayed replayed = Replay(trace, 30, 1);
    EXPECT_GE(replayed.share_offloaded, 0.8) << service;
    EXPECT_LT(replayed.cpu_over_own, 0.7) << service;
  }
}

TEST(Policy, CostsRealServicesLittleIfTheDaemonIsSlow) {
  const auto traces = ReadTraces();
  ASSERT_EQ(traces.size(), 4);
  for (const auto& [service, trace] : traces) {
    const Replayed replayed = Replay(trace, 300, 6);
    EXPECT_GT(replayed.share_offloaded, 0) << service;
    EXPECT_LT(replayed.cpu_over_own, 1.15) << service;
  }
}

}  // namespace
}  // namespace gcoffload::binding
