// Cancelling against falling back, exhaustively: a cancel before any step of a concurrent cycle or
// none, with each fault before any step, on a heap that can mark locally and on one that cannot,
// and on each engine.
#include <thread>

#include "tests/client/lib/concurrent_fixture.h"
#include "tests/support/small_vm.h"

namespace gcoffload::test {
namespace {

enum Step { kPrepare, kPreClosure, kStart, kPoll, kLastClosure, kRelease, kNever };
enum class Fault { kNone, kKill, kFreeze, kUnshare };

struct Schedule {
  Fault fault;
  int fault_before;
  int cancel_before;
  bool marks_locally;
  bool held;  // the daemon cannot answer the started closure before the events at kPoll
};

// The first step that does not return GCO_OK, and what it does return.
using Ending = std::pair<int, gco_status>;

std::set<Ending> Allowed(const Schedule& schedule) {
  int cancelled = std::max<int>(schedule.cancel_before, kStart);
  if (schedule.cancel_before == kPrepare || cancelled == kRelease) cancelled = kNever;
  std::set<Ending> endings;
  const auto lose_daemon_in = [&](int step) {
    if (!schedule.marks_locally && step < std::min<int>(cancelled, kRelease)) {
      endings.emplace(step, GCO_NOT_OFFLOADED);
    } else {
      endings.emplace(cancelled, cancelled == kNever ? GCO_OK : GCO_CANCELLED);
    }
  };
  const int at = schedule.fault_before;
  const bool seen_at_once = schedule.fault == Fault::kUnshare;
  lose_daemon_in(at == kStart && !seen_at_once ? kPoll : at);
  if (at == kPoll && !seen_at_once && !schedule.held) lose_daemon_in(kLastClosure);
  // These schedules have little patience, so a busy machine can look like a stall.
  for (int step = kPrepare; schedule.fault == Fault::kFreeze && step < at; ++step) {
    lose_daemon_in(step);
  }
  return endings;
}

class Cancel : public testing::TestWithParam<std::tuple<gco_engine, Fault>> {
 protected:
  static gco_engine engine() { return std::get<gco_engine>(GetParam()); }

  void Strike(const Schedule& schedule, int step, ChurningVm& vm) {
    if (step == schedule.cancel_before) gco_cancel(vm.heap());
    const Fault fault = step == schedule.fault_before ? schedule.fault : Fault::kNone;
    if (fault == Fault::kKill) daemon_.Kill();
    if (fault == Fault::kFreeze) Freeze(daemon_);
    if (fault == Fault::kUnshare) {
      EXPECT_EQ(gco_heap_unshare(vm.heap()), GCO_OK);
    }
    if (step == kPoll && schedule.held && fault != Fault::kKill && fault != Fault::kFreeze) {
      Thaw(daemon_);
    }
  }

  gco_status Take(const Schedule& schedule, int step, ChurningVm& vm) {
    gco_list deferred{};
    if (step == kPrepare) return gco_prepare(vm.heap(), GCO_CYCLE_CONCURRENT);
    vm.Mutate(20);
    if (step == kPoll) return AwaitClosure(vm.heap(), deferred);
    vm.FinishBuilding();
    vm.AddRoots();
    if (step == kPreClosure) return gco_pre_closure(vm.heap());
    EXPECT_EQ(gco_rescan(vm.heap(), nullptr), GCO_OK);
    if (step == kLastClosure) return gco_closure(vm.heap(), 0, &deferred);
    if (schedule.held) Freeze(daemon_);
    return gco_closure_start(vm.heap(), 0);
  }

  void Play(const Schedule& schedule) {
    gco_heap_options options = PatientOptions(daemon_.socket_dir());
    if (!schedule.marks_locally) options.flags |= GCO_HEAP_NO_LOCAL_MARKING;
    if (schedule.fault == Fault::kFreeze) options.stall_ms = 40;
    ChurningVm vm(options, GCO_SPACE_TYPED, Barrier::kCards, ++seed_);
    vm.Mutate(50);
    gco_heap_maintain(vm.heap());
    Ending ending{kNever, GCO_OK};
    for (int step = kPrepare; step <= kRelease; ++step) {
      Strike(schedule, step, vm);
      if (step == kRelease || ending.second != GCO_OK) continue;
      if (const gco_status status = Take(schedule, step, vm)) ending = {step, status};
    }
    EXPECT_THAT(Allowed(schedule), testing::Contains(ending)) << gco_last_error();
    if (ending.second != GCO_OK) {
      EXPECT_EQ(gco_closure_start(vm.heap(), 0), GCO_ERROR_ORDER);
    }
    ASSERT_GCO_OK(gco_release(vm.heap()));
    if (ending.second == GCO_OK) {
      EXPECT_EQ(vm.CountUnmarked(vm.Reachable()), 0);
    }
    // A daemon that wakes up now must not reach the next cycle.
    if (schedule.fault == Fault::kFreeze) Thaw(daemon_);
    if (schedule.marks_locally || schedule.fault == Fault::kNone) ExpectExactStoppedCycle(vm);
    if (schedule.fault == Fault::kNone) {
      EXPECT_EQ(gco_fallback_count(vm.heap(), GCO_FALLBACK_NONE), 2) << "the daemon was lost";
      EXPECT_EQ(ReportOf(vm.heap()).engine, engine());
    }
  }

  DaemonProcess daemon_{{"--engine", gco_engine_name(engine()), "--threads", "2"},
                        engine() == GCO_ENGINE_CUDA ? EmulatedDaemon() : Program("gcoffloadd")};
  uint64_t seed_ = 0;
};

TEST_P(Cancel, AtEveryStepAgainstAFaultAtEveryStep) {
  const Fault fault = std::get<Fault>(GetParam());
  const auto [first, last] =
      fault == Fault::kNone ? std::pair(kNever, kNever) : std::pair(kPrepare, kRelease);
  for (int at = first; at <= last; ++at) {
    for (int cancel = kPrepare; cancel <= kNever; ++cancel) {
      for (int variant = 0; variant < 4; ++variant) {
        const Schedule schedule{fault, at, cancel, (variant & 1) != 0, (variant & 2) != 0};
        if (schedule.held && (at < kPoll || (at != kPoll && cancel != kPoll))) continue;
        SCOPED_TRACE(testing::Message() << "fault before step " << at << ", cancel before "
                                        << cancel << ", variant " << variant);
        ASSERT_NO_FATAL_FAILURE(Play(schedule));
        if (fault == Fault::kKill) daemon_.Restart();
      }
    }
  }
}

std::string NameOf(const testing::TestParamInfo<Cancel::ParamType>& info) {
  constexpr const char* kFaults[] = {"Healthy", "Killed", "Frozen", "Unshared"};
  const auto [engine, fault] = info.param;
  return std::string(kFaults[static_cast<int>(fault)]) +
         (engine == GCO_ENGINE_CUDA ? "EmulatedCudaDaemon" : "Daemon");
}

INSTANTIATE_TEST_SUITE_P(Client, Cancel,
                         testing::Combine(testing::Values(GCO_ENGINE_CPU, GCO_ENGINE_CUDA),
                                          testing::Values(Fault::kNone, Fault::kKill,
                                                          Fault::kFreeze, Fault::kUnshare)),
                         NameOf);

class RunningClosure : public testing::Test {
 protected:
  void SetUp() override {
    vm_.Mutate(100);
    ASSERT_GCO_OK(gco_heap_maintain(vm_.heap()));
    ASSERT_GCO_OK(gco_prepare(vm_.heap(), GCO_CYCLE_CONCURRENT));
    vm_.AddRoots();
    ASSERT_GCO_OK(gco_pre_closure(vm_.heap()));
    Freeze(daemon_);
    ASSERT_GCO_OK(gco_closure_start(vm_.heap(), 0));
  }

  DaemonProcess daemon_;
  ChurningVm vm_{PatientOptions(daemon_.socket_dir()), GCO_SPACE_TYPED, Barrier::kKernel, 1};
  gco_list deferred_{};
};

TEST_F(RunningClosure, AnotherThreadCancelsItWithoutTheDaemonsHelp) {
  std::jthread canceller([&] { gco_cancel(vm_.heap()); });
  EXPECT_EQ(AwaitClosure(vm_.heap(), deferred_), GCO_CANCELLED);
  EXPECT_EQ(gco_is_marked(vm_.heap(), vm_.root()), 0);
}

TEST_F(RunningClosure, ReleaseEndsItAndOperatorsSeeNoError) {
  Thaw(daemon_);
  ASSERT_GCO_OK(gco_release(vm_.heap()));
  ExpectExactStoppedCycle(vm_);
  EXPECT_EQ(gco_fallback_count(vm_.heap(), GCO_FALLBACK_NONE), 2);
  const Outcome history = RunProgram({Program("gcoffload"), "history"}, {daemon_.environment()});
  EXPECT_EQ(history.status, 0) << history.err;
  EXPECT_THAT(history.out, testing::Not(testing::HasSubstr("cancelled")));
}

TEST_F(RunningClosure, RefusesWhatWouldChangeItsInput) {
  EXPECT_EQ(gco_roots_begin(vm_.heap(), 0), nullptr);
  EXPECT_EQ(gco_space_preset_marks(vm_.space()), nullptr);
  EXPECT_EQ(gco_space_preset_range(vm_.space(), vm_.root(), 1), GCO_ERROR_ORDER);
  EXPECT_EQ(gco_post_closure(vm_.heap(), 0, &deferred_), GCO_ERROR_ORDER);
  EXPECT_EQ(gco_closure_start(vm_.heap(), 0), GCO_ERROR_ORDER);
  EXPECT_EQ(gco_space_destroy(vm_.space()), GCO_ERROR_ORDER);
  EXPECT_EQ(gco_rescan(vm_.heap(), nullptr), GCO_ERROR_ORDER);
  EXPECT_STREQ(gco_last_error(), "gco_rescan cannot be called while a closure is running");
  EXPECT_EQ(gco_closure_poll(vm_.heap(), &deferred_), GCO_PENDING);
}

TEST_F(RunningClosure, ParentAndChildEachFinishItAfterAFork) {
  const auto finish = [&] {
    vm_.Mutate(100);
    int failures = AwaitClosure(vm_.heap(), deferred_);
    for (int round = 0; round < 2; ++round) {
      vm_.Mutate(100);
      vm_.FinishBuilding();
      failures += gco_rescan(vm_.heap(), nullptr) + gco_closure(vm_.heap(), 0, &deferred_);
    }
    return failures + gco_release(vm_.heap()) != 0 || vm_.CountUnmarked(vm_.Reachable()) != 0;
  };
  Process child([&] { return static_cast<int>(finish()); });
  EXPECT_FALSE(finish());
  EXPECT_EQ(child.Wait().status, 0);
  EXPECT_EQ(ReportOf(vm_.heap()).fallback, GCO_FALLBACK_NOT_SHARED);
}

// Both workers count in the large closure, and only one takes part in the small one.
TEST(PresetRange, LeavesOutWhatIsCommittedLater) {
  constexpr size_t kChunk = 2 << 20;
  const DaemonProcess daemon;
  gco::Heap heap(PatientOptions(daemon.socket_dir()));
  const gco::Space space =
      heap.CreateSpace({.struct_size = sizeof(gco_space_desc), .size = 4 * kChunk});
  heap.Add(gco::Sized<gco_row_desc>());
  char* const base = reinterpret_cast<char*>(space.base());
  ASSERT_GCO_OK(gco_space_commit(space.get(), base, 2 * kChunk));
  ASSERT_TRUE(heap.Maintain());
  ASSERT_GCO_OK(gco_prepare(heap.get(), GCO_CYCLE_CONCURRENT));
  ASSERT_GCO_OK(gco_space_preset_range(space.get(), base + 8, 3 * kChunk));
  ASSERT_GCO_OK(gco_space_commit(space.get(), base + 2 * kChunk, kChunk));
  gco_roots* const roots = gco_roots_begin(heap.get(), 0);
  const void* const objects[] = {base, base + 8, base + kChunk, base + 2 * kChunk};
  ASSERT_GCO_OK(gco_roots_add(roots, objects, std::size(objects)));
  gco_roots_end(roots);
  ASSERT_GCO_OK(gco_pre_closure(heap.get()));
  ASSERT_GCO_OK(gco_closure(heap.get(), 0, nullptr));
  ASSERT_GCO_OK(gco_release(heap.get()));
  EXPECT_EQ(heap.Report().engine, GCO_ENGINE_CPU);
  EXPECT_EQ(heap.Report().marked_objects, 2);  // the first and the last
}

TEST(FailedClosure, LeavesNoMarksToKeep) {
  SmallVm vm({.struct_size = sizeof(gco_heap_options)});
  SmallVm::Object* const parent = vm.New(SmallVm::kNode, 3);
  SmallVm::Object* const child = (*parent)[0] = vm.New(SmallVm::kLeaf);
  vm.roots.push_back(parent);
  parent->key = SmallVm::kFirstFreeKey;
  EXPECT_ANY_THROW(vm.Collect());
  gco_release(vm.heap().get());
  parent->key = SmallVm::kNode;
  vm.Collect(GCO_CYCLE_KEEP_MARKS);
  EXPECT_TRUE(gco_is_marked(vm.heap().get(), child));
  EXPECT_EQ(vm.Collect(GCO_CYCLE_KEEP_MARKS).marked_objects, 0);
}

TEST(CancelledClosure, LeavesNothingInTheNextCensus) {
  const DaemonProcess daemon;
  gco_heap_options options = PatientOptions(daemon.socket_dir());
  options.flags = GCO_HEAP_ALWAYS_OFFLOAD;
  SmallVm vm(options);
  gco_heap* const heap = vm.heap().get();
  const void* const graph = vm.NewGraph(1'000'000);
  const void* const leaf = vm.New(SmallVm::kLeaf);
  const auto request = gco::Sized<gco_census_options>();
  ASSERT_GCO_OK(gco_census_request(heap, &request));
  ASSERT_GCO_OK(gco_heap_maintain(heap));
  const auto close_from = [&](const void* root, std::optional<int> cancel_after_ms) {
    gco::Cycle cycle(vm.heap(), GCO_CYCLE_CONCURRENT);
    gco::Roots(cycle).Add(std::span(&root, 1));
    cycle.PreClosure();
    const std::jthread canceller([&] {
      if (!cancel_after_ms) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(*cancel_after_ms));
      gco_cancel(heap);
    });
    auto census = gco::Sized<gco_census_result>();
    if (gco_closure(heap, 0, nullptr) == GCO_OK) gco_census_get(heap, &census);
    uint64_t bytes = 0;
    for (size_t i = 0; i < census.region_count; ++i) bytes += census.regions[i].live_bytes;
    return bytes;
  };
  for (int wait_ms = 2; wait_ms < 20; wait_ms += 2) {
    close_from(graph, wait_ms);
    EXPECT_EQ(close_from(leaf, std::nullopt), sizeof(SmallVm::Object));
  }
}

}  // namespace
}  // namespace gcoffload::test
