// The VM never depends on the daemon.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "tests/support/client_collector.h"
#include "tests/support/process.h"
#include "tests/support/random_heap.h"
#include "tests/support/shaped_heaps.h"
#include "tests/support/slot_searches.h"

namespace gcoffload::test {
namespace {

void Stop(DaemonProcess& daemon) {
  daemon.process().Signal(SIGSTOP);
  siginfo_t stopped{};
  waitid(P_PID, daemon.process().pid(), &stopped, WSTOPPED);
}

void Admin(const DaemonProcess& daemon, std::vector<std::string> command) {
  command.insert(command.begin(), Program("gcoffload"));
  const Outcome outcome = RunProgram(command, {daemon.environment()});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

// Plays random scripts once for each of their calls, with `fault` just before that call and `after`
// before each later one. Marks and lists must be exactly the reference's.
void FaultInEveryPhase(DaemonProcess& daemon, const std::function<void()>& fault,
                       const std::function<void()>& after, const std::function<void()>& repair) {
  for (const uint64_t seed : {1, 4}) {
    RandomHeap random = MakeRandomHeap(HeapStyle::kMixed, seed);
    if (seed == 1) AddSlotSearches(random, seed);
    const Trace expected = Play(random.heap, *MakeReferenceCollector());
    for (int victim = 0, calls = 1; victim < calls; ++victim) {
      ClientCollector collector(daemon.socket_dir(), std::nullopt);
      collector.options.flags = GCO_HEAP_ALWAYS_OFFLOAD;
      collector.options.stall_ms = 100;
      calls = 0;
      collector.before_phase = [&] {
        if (calls == victim) fault();
        if (calls++ > victim) after();
      };
      EXPECT_EQ(Difference(expected, Play(random.heap, collector)), "") << "call " << victim;
      EXPECT_THAT(collector.reports,
                  testing::Contains(testing::Field(&gco_report::engine, GCO_ENGINE_LOCAL)));
      // That would mean that the test had forked, and the fault had never been met.
      EXPECT_EQ(
          std::ranges::count(collector.reports, GCO_FALLBACK_NOT_SHARED, &gco_report::fallback), 0);
      repair();
    }
  }
}

TEST(Fallback, TheDaemonIsKilledInEveryPhase) {
  DaemonProcess daemon;
  FaultInEveryPhase(
      daemon, [&] { daemon.Kill(); }, [] {}, [&] { daemon.Restart(); });
}

TEST(Fallback, TheDaemonIsRestartedInEveryPhase) {
  DaemonProcess daemon;
  FaultInEveryPhase(
      daemon, [&] { daemon.Restart(); }, [] {}, [] {});
}

TEST(Fallback, TheDaemonIsStoppedInEveryPhaseAndThenGoesOnWithItsCall) {
  DaemonProcess daemon;
  const auto resume = [&] { daemon.process().Signal(SIGCONT); };
  FaultInEveryPhase(
      daemon, [&] { Stop(daemon); }, resume, resume);
}

TEST(Fallback, TheDaemonIsDrainedInEveryPhase) {
  DaemonProcess daemon;
  FaultInEveryPhase(
      daemon,
      [&] {
        Admin(daemon, {"drain", "--time-limit", "0"});
      },
      [] {}, [&] { Admin(daemon, {"resume"}); });
}

class OneHeap : public testing::Test {
 protected:
  static constexpr uint64_t kNodes = 1 << 14;

  void Load(uint8_t space_flags = 0) {
    source_ = TreeHeap(kNodes, space_flags);
    collector_.emplace(daemon_->socket_dir(), std::nullopt);
    collector_->options = options_;
    ASSERT_TRUE(collector_->Load(source_).ok());
  }

  std::string Collect() {
    const gco_report report = collector_->Collect();
    marked_ = report.marked_objects;
    return report.fallback != 0 ? gco_fallback_name(report.fallback)
                                : gco_engine_name(report.engine);
  }

  gco_heap* heap() { return collector_->heap().get(); }
  uint64_t& LeftOf(uint64_t node) {
    return *reinterpret_cast<uint64_t*>(Raw(HighArena()) + node * kNodeSize + 8);
  }

  std::optional<DaemonProcess> daemon_{std::in_place};
  gco_heap_options options_ = ClientCollector("", std::nullopt).options;
  TestHeap source_;
  std::optional<ClientCollector> collector_;
  uint64_t marked_ = 0;
};

TEST_F(OneHeap, ReturnsToTheDaemonOnceItIsBack) {
  Load();
  EXPECT_EQ(Collect(), "cpu");
  daemon_->Kill();
  EXPECT_EQ(Collect(), "no_daemon");
  EXPECT_EQ(marked_, kNodes);
  EXPECT_EQ(gco_fallback_count(heap(), GCO_FALLBACK_NO_DAEMON), 1);
  daemon_->Restart();
  EXPECT_TRUE(Eventually([&] { return Collect() == "cpu"; }));
}

TEST_F(OneHeap, TellsAStallFromASpentBudget) {
  for (const bool stall : {true, false}) {
    options_.stall_ms = stall ? 1000 : 20'000;
    options_.budget_ms = stall ? 20'000 : 200;
    Load();
    ASSERT_TRUE(collector_->heap().Maintain());
    Stop(*daemon_);
    EXPECT_EQ(Collect(), stall ? "stalled" : "deadline");
    daemon_->process().Signal(SIGCONT);
  }
}

TEST_F(OneHeap, ASmallHeapIsMarkedLocally) {
  options_.flags = 0;
  Load();
  EXPECT_EQ(Collect(), "small_heap");
}

TEST_F(OneHeap, AVmWithItsOwnMarkerIsOnlyTold) {
  options_.flags |= GCO_HEAP_NO_LOCAL_MARKING;
  Load();
  ASSERT_TRUE(collector_->heap().Maintain());
  ASSERT_EQ(gco_prepare(heap(), 0), GCO_OK);
  daemon_->Kill();
  EXPECT_EQ(gco_pre_closure(heap()), GCO_NOT_OFFLOADED);
  EXPECT_EQ(gco_closure(heap(), 0, nullptr), GCO_ERROR_ORDER);
  EXPECT_EQ(gco_release(heap()), GCO_OK);
  EXPECT_EQ(collector_->heap().Report().fallback, GCO_FALLBACK_DAEMON_LOST);
}

TEST_F(OneHeap, AfterForkEachSideHasItsOwnHeapAndCanShareAgain) {
  Load();
  EXPECT_EQ(Collect(), "cpu");
  const auto cut_and_collect = [&](uint64_t node, uint64_t live) {
    LeftOf(node) = 0;
    return Collect() == "not_shared" && marked_ == live && gco_heap_share(heap()) == GCO_OK &&
           Collect() == "cpu" && marked_ == live;
  };
  Process child([&] { return cut_and_collect(0, kNodes / 2) ? 0 : 1; });
  EXPECT_EQ(child.Wait().status, 0);
  EXPECT_TRUE(cut_and_collect(2, kNodes - kNodes / 4 + 1));
}

TEST_F(OneHeap, AForkDuringACycleSendsTheRestLocal) {
  Load();
  int calls = 0;
  collector_->before_phase = [&] {
    if (++calls != 3) return;
    Process([] { return 0; }).Wait();
    LeftOf(0) = 0;  // the daemon cannot see this
  };
  EXPECT_EQ(Collect(), "not_shared");
  EXPECT_EQ(marked_, kNodes / 2);
}

TEST_F(OneHeap, ClosingEveryDescriptorCostsAReconnectAndTouchesNoOtherFile) {
  const TempDir dir;
  Process child([&] {
    Load();
    if (Collect() != "cpu") return 1;
    closefrom(3);
    for (int i = 0; i < 32; ++i) open((dir.path() / "own").c_str(), O_RDWR | O_CREAT, 0600);
    if (Collect() != "not_shared" || gco_heap_share(heap()) != GCO_OK || Collect() != "cpu")
      return 2;
    collector_.reset();
    for (int descriptor = 3; descriptor < 35; ++descriptor) {
      if (lseek(descriptor, 0, SEEK_END) != 0) return 3;
    }
    return 0;
  });
  EXPECT_EQ(child.Wait().status, 0);
}

TEST_F(OneHeap, AResidentHeapSeesWritesMadeAroundALocalCycleAndVerifyCatchesAMissedCard) {
  daemon_.emplace(std::vector<std::string>{"--engine", "cuda"}, EmulatedDaemon());
  Load(format::kTracksWrites);
  uint8_t* const cards = collector_->space(0).info().cards;
  EXPECT_EQ(Collect(), "cuda");
  const uint64_t left = std::exchange(LeftOf(0), 0);
  cards[0] = 1;
  gco::Cycle(collector_->heap(), GCO_CYCLE_LOCAL).PreClosure();
  EXPECT_EQ(Collect(), "cuda");
  EXPECT_EQ(marked_, kNodes / 2);
  EXPECT_LT(collector_->reports.back().uploaded_bytes, 16 << 10);

  LeftOf(0) = left;
  EXPECT_THAT([&] { Collect(); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr(Hex(VmAddress{left}))));
}

}  // namespace
}  // namespace gcoffload::test
