#include "kernels/cycle/timings.h"

#include <gtest/gtest.h>

#include "kernels/cycle/worker_state_set.h"

namespace gcoffload {
namespace {

using namespace std::chrono_literals;

TEST(Timings, ReadLikeHotSpotsAndLeaveOutWorkersThatDidNotRun) {
  PhaseTimings timings;
  timings.AddWall(Phase::kClosure, 7500us);
  timings.AddWall(Phase::kMark, 7300us);
  timings.ExpectWorkers(Phase::kMark, 3);
  timings.AddWorker(Phase::kMark, 0, {true, 5100us, 10});
  timings.AddWorker(Phase::kMark, 2, {true, 7210us, 30});
  char text[512];
  timings.Format(text);
  EXPECT_STREQ(text,
               "Closure: 7.5ms\n"
               "  Mark (ms):              Min:  5.1, Avg:  6.2, Max:  7.2, Diff:  2.1, Sum: 12.3, "
               "Workers: 2\n"
               "    Objects:              Min:   10, Avg: 20.0, Max:   30, Diff:   20, Sum:   40, "
               "Workers: 2\n");
  EXPECT_FALSE(timings.workers(Phase::kMark)[1].ran);
  EXPECT_FALSE(timings.wall(Phase::kUpload));
}

TEST(Timings, AScopeRestoresItsParentAndAParallelOneMergesItsWorkers) {
  struct State {
    uint32_t made_for;
    WorkerTiming timing;
  };
  int made = 0;
  const auto factory = [&](uint32_t worker) { return ++made, State{worker}; };
  WorkerStateSet<State, decltype(factory)> states(3, factory);
  ASSERT_TRUE(states.Reserve());
  PhaseTimings timings;
  uint64_t marked = 0;
  {
    const PhaseScope closure(timings, Phase::kClosure);
    for (int round = 0; round < 2; ++round) {
      const WorkerPhaseScope mark(timings, Phase::kMark, states, marked);
      EXPECT_EQ(timings.current(), Phase::kMark);
      const WorkerScope worker(states.For(2).timing);
      states.For(2).timing.objects += 5;
    }
    EXPECT_EQ(timings.current(), Phase::kClosure);
  }
  EXPECT_FALSE(timings.current());
  EXPECT_EQ(made, 1);
  EXPECT_EQ(states.For(2).made_for, 2);
  EXPECT_EQ(marked, 10);
  ASSERT_EQ(timings.workers(Phase::kMark).size(), 3);
  EXPECT_FALSE(timings.workers(Phase::kMark)[0].ran);
  EXPECT_EQ(timings.workers(Phase::kMark)[2].objects, 10);
  EXPECT_GE(timings.wall(Phase::kClosure), timings.wall(Phase::kMark));
}

}  // namespace
}  // namespace gcoffload
