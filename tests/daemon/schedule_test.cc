// The order in which the CPU engine's gang serves tasks, judged by the pieces of work that it does.
#include <gmock/gmock.h>

#include <cmath>
#include <list>
#include <thread>

#include "kernels/cpu/gang.h"
#include "tests/support/process.h"

namespace gcoffload::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

struct FakeHost final : Crowding {
  bool IsCrowded() const override {
    ++looks;
    if (crowded_looks_left == 0) return crowded;
    --crowded_looks_left;
    return true;
  }

  std::atomic<bool> crowded = false;
  mutable std::atomic<int> looks = 0;
  mutable std::atomic<int> crowded_looks_left = 0;
};

struct Plan {
  const char* name;
  int pieces;
  bool in_background = true;
  std::optional<Clock::duration> within;
  Clock::duration expected{};
  bool patient = true;
};

class Schedule : public testing::Test {
 protected:
  // For one worker at a time. A piece takes a millisecond or more, so a slice has nine at most.
  struct Pieces final : Gang::Task {
    Pieces(Schedule& owner, const Plan& plan) : test(owner), name(plan.name), left(plan.pieces) {
      const Deadline due = plan.within ? Clock::now() + *plan.within : Deadline::max();
      forecast.patient_until = plan.patient ? due : Clock::now();
      forecast.work_left = plan.expected.count();
      SetUrgency(plan.in_background, due, plan.within ? &forecast : nullptr);
    }

    void Work(uint32_t /*worker*/) override {
      for (Gang::Turn turn = test.gang_.BeginTurn(Clock::now());;) {
        if (done++ == 0) looks_before = test.host_.looks;
        ++test.pieces_done_;
        std::this_thread::sleep_for(1ms);
        if (--left <= 0) break;
        if (test.gang_.ShouldYield(*this, turn, Clock::now())) return;
      }
      test.ended_.push_back(name);
      all_done_at_end = test.pieces_done_;
      Finish();
    }

    Schedule& test;
    const std::string name;
    Forecast forecast;
    std::atomic<int> left;
    std::atomic<int> done = 0;
    int looks_before = 0;
    int all_done_at_end = 0;
    uint64_t progress = 0;
    std::jthread caller;
  };

  // Returns once it is in line.
  Pieces& Add(const Plan& plan) {
    Pieces& task = tasks_.emplace_back(*this, plan);
    task.caller = std::jthread([&] { gang_.Run(task, 0, {.progress = &task.progress}); });
    EXPECT_TRUE(Eventually([&] { return gang_.BeginTurn({}).arrivals == tasks_.size(); }));
    return task;
  }

  void StartWorker() {
    worker_ = std::jthread([&] { gang_.Serve(0); });
  }

  const std::vector<std::string>& Finish() {
    if (!worker_.joinable()) StartWorker();
    for (Pieces& task : tasks_) task.caller.join();
    gang_.Dismiss();
    worker_.join();
    return ended_;
  }

  FakeHost host_;
  Gang gang_{1, {}, &host_};
  std::list<Pieces> tasks_;
  int pieces_done_ = 0;
  std::vector<std::string> ended_;
  std::jthread worker_;
};

// Taking turns would end them in the opposite order.
TEST_F(Schedule, APauseGoesFirstAndThenTheEarliestDue) {
  Add({.name = "second", .pieces = 40, .within = 2h});
  const Pieces& pause = Add({.name = "pause", .pieces = 80, .in_background = false});
  Add({.name = "first", .pieces = 60, .within = 1h});
  Add({.name = "third", .pieces = 20, .within = 3h});
  EXPECT_THAT(Finish(), ElementsAre("pause", "first", "second", "third"));
  EXPECT_EQ(pause.all_done_at_end, 80);
}

TEST_F(Schedule, ASmallTaskDoesNotWaitForALargeOneThatHasTime) {
  Add({.name = "small", .pieces = 1, .within = 2h});
  Add({.name = "undated", .pieces = 1});
  Add({.name = "large", .pieces = 40, .within = 1h, .expected = 1min});
  EXPECT_THAT(Finish(), ElementsAre("undated", "small", "large"));
}

TEST_F(Schedule, ButItWaitsForOneThatHasNone) {
  const Pieces& large = Add({.name = "large", .pieces = 40, .within = 1h, .expected = 50min});
  Add({.name = "small", .pieces = 1, .within = 3h});
  Add({.name = "undated", .pieces = 1});
  Finish();
  EXPECT_EQ(large.all_done_at_end, 40);
}

TEST_F(Schedule, OnACrowdedHostOnlyWhatHasTimeToSpareWaits) {
  host_.crowded = true;
  Add({.name = "pause", .pieces = 20, .in_background = false});
  Add({.name = "undated", .pieces = 5});
  Add({.name = "pressing", .pieces = 10, .within = 1h, .expected = 50min});
  Add({.name = "out of patience", .pieces = 5, .within = 3h, .patient = false});
  Add({.name = "patient", .pieces = 1, .within = 4h});
  EXPECT_THAT(Finish(), ElementsAre("pause", "pressing", testing::_, testing::_, "patient"));
}

TEST_F(Schedule, AStarvedTaskShowsProgressAndIsServedInTheEnd) {
  host_.crowded = true;
  StartWorker();
  const Pieces& task = Add({.name = "starved", .pieces = 1, .within = 1h});
  Finish();
  EXPECT_GT(task.looks_before, 2);
  EXPECT_NE(task.progress, 0);  // which its pieces never show
  EXPECT_LE(task.forecast.patient_until, Clock::now()) << "its next closure would wait again";
}

TEST_F(Schedule, AWorkerLeavesAPatientTaskWhenTheHostGetsCrowded) {
  StartWorker();
  Pieces& task = Add({.name = "patient", .pieces = INT32_MAX, .within = 1h});
  EXPECT_TRUE(Eventually([&] { return task.done > 0; }));
  host_.crowded = true;
  // A worker that stayed would look once for each piece.
  const int idle_looks = host_.looks - task.done;
  EXPECT_TRUE(Eventually([&] { return host_.looks - task.done > idle_looks + 5; }));
  task.left = 0;
  Finish();
}

TEST_F(Schedule, AWorkerTakesNoNapForAThreadThatWantsItsCoreBriefly) {
  StartWorker();
  Pieces& task = Add({.name = "patient", .pieces = INT32_MAX, .within = 1h});
  for (int time = 0; time < 20; ++time) {
    EXPECT_TRUE(Eventually([&, before = task.done.load()] { return task.done > before; }));
    host_.crowded_looks_left = 2;  // to leave the task, and not to join it again
    EXPECT_TRUE(Eventually([&] { return host_.crowded_looks_left == 0; }));
  }
  task.left = 0;
  Finish();
  EXPECT_EQ(task.progress, 0);  // which only a nap shows
}

TEST(Gang, APauseTakesWorkersFromTheBackground) {
  struct Shared final : Gang::Task {
    Shared(Gang& of, bool is_pause) : gang(of), pause(is_pause) {
      SetUrgency(!pause, Deadline::max(), nullptr);
    }

    // Like a closure, the pause offers work only when it sees a worker that could take it.
    void Work(uint32_t worker) override {
      workers |= 1 << worker;
      for (Gang::Turn turn = gang.BeginTurn(Clock::now()); !finished();) {
        if (pause && !HasOffers() && gang.HasIdleWorker(*this)) AddOffer();
        gang.NoteAdvance(*this, Clock::now());
        std::this_thread::sleep_for(1ms);
        if (last_piece) return Finish();
        if (!pause && gang.ShouldYield(*this, turn, Clock::now())) return;
      }
    }

    Gang& gang;
    const bool pause;
    std::atomic<int> workers = 0;
    std::atomic<bool> last_piece = false;
  };
  Gang gang(2);
  Shared background(gang, false);
  Shared pause(gang, true);
  const std::jthread first([&] { gang.Serve(0); });
  const std::jthread second([&] { gang.Serve(1); });
  {
    const std::jthread background_caller([&] { gang.Run(background, 1, {}); });
    EXPECT_TRUE(Eventually([&] { return background.workers == 3; }));
    const std::jthread pause_caller([&] { gang.Run(pause, 0, {}); });
    EXPECT_TRUE(Eventually([&] { return pause.workers == 3; }));
    pause.last_piece = background.last_piece = true;
  }
  gang.Dismiss();
}

// A millisecond at a time, a server uses `serving` cores, and a marker one more whenever it may.
// Returns the marker's milliseconds in a second.
int MarkUnder(const TempDir& root, const std::function<void(double)>& show_used_ms,
              double serving) {
  double used_ms = 12'345;
  show_used_ms(used_ms);
  CpuQuota quota(root.path());
  const Clock::time_point start(1h);
  int marked_ms = 0;
  for (int step = 0; step < 1000; ++step) {
    const int marks = quota.IsNearlySpent(start + step * 1ms) ? 0 : 1;
    marked_ms += marks;
    show_used_ms(used_ms += serving + marks);
  }
  return marked_ms;
}

// In place, as truncating a file a thousand times is slow.
void Put(const TempDir& root, const std::string& name, std::string text) {
  std::filesystem::create_directories((root.path() / name).parent_path());
  const Descriptor file(open((root.path() / name).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  text.resize(64, ' ');
  ASSERT_EQ(write(file.get(), text.data(), text.size()), text.size());
}

TEST(Quota, MarkingTakesWhatAServerLeavesOfItsPodsQuota) {
  const TempDir root;
  Put(root, "proc/self/cgroup", "0::/pod/daemon\n");
  Put(root, "sys/fs/cgroup/pod/daemon/cpu.max", "max 100000\n");
  Put(root, "sys/fs/cgroup/pod/cpu.max", "100000 100000\n");
  const auto show = [&](double ms) {
    Put(root, "sys/fs/cgroup/pod/cpu.stat",
        "usage_usec " + std::to_string(std::llround(ms * 1e3)) + "\nuser_usec 1\n");
  };
  EXPECT_NEAR(MarkUnder(root, show, 0.5), 350, 10);
  EXPECT_LT(MarkUnder(root, show, 1), 10);
  EXPECT_EQ(CpuQuota(root.path()).Limit(8), 1);

  // A burst is forgotten before a waiting closure would count as starved.
  CpuQuota quota(root.path());
  show(1e9);
  EXPECT_FALSE(quota.IsNearlySpent(Clock::time_point(1000h)));
  show(1e9 + 200);
  EXPECT_TRUE(quota.IsNearlySpent(Clock::time_point(1000h + 100ms)));
  show(1e9 + 200 + 0.7 * 240);
  EXPECT_FALSE(quota.IsNearlySpent(Clock::time_point(1000h + 340ms)));

  Put(root, "sys/fs/cgroup/pod/cpu.max", "max 100000\n");
  EXPECT_EQ(MarkUnder(root, show, 1), 1000);
  EXPECT_EQ(CpuQuota(root.path()).Limit(8), 8);
}

TEST(Quota, OfVersion1NeedsTheSameGroupToCountUsage) {
  const TempDir root;
  Put(root, "proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/pod\n0::/\n");
  Put(root, "sys/fs/cgroup/cpu/pod/cpu.cfs_quota_us", "100000\n");
  Put(root, "sys/fs/cgroup/cpu/pod/cpu.cfs_period_us", "50000\n");
  const auto show = [&](double ms) {
    Put(root, "sys/fs/cgroup/cpuacct/pod/cpuacct.usage", std::to_string(std::llround(ms * 1e6)));
  };
  EXPECT_NEAR(MarkUnder(root, show, 1), 700, 15);
  Put(root, "proc/self/cgroup", "2:cpuacct:/\n1:cpu:/pod\n0::/\n");
  EXPECT_EQ(MarkUnder(root, show, 1), 1000);
}

}  // namespace
}  // namespace gcoffload::test
