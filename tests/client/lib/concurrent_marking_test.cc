// No object is lost while the VM runs: on each engine, in each kind of space, with each barrier.
#include "tests/client/lib/concurrent_fixture.h"

namespace gcoffload::test {
namespace {

class ConcurrentMarking : public testing::TestWithParam<std::tuple<gco_engine, gco_space_kind>> {
 protected:
  static gco_engine engine() { return std::get<gco_engine>(GetParam()); }
  static gco_space_kind kind() { return std::get<gco_space_kind>(GetParam()); }
  static uint64_t seeds() { return engine() == GCO_ENGINE_CUDA ? 1 : 6; }

  void SetUp() override {
    if (engine() == GCO_ENGINE_CPU) daemon_.emplace();
    if (engine() == GCO_ENGINE_CUDA) {
      daemon_.emplace(std::vector<std::string>{"--engine", "cuda"}, EmulatedDaemon());
    }
    socket_dir_ = daemon_ ? daemon_->socket_dir() : nobody_here_.path().string();
  }

  // Half of the time the daemon sees only the heap after the changes, with the description before.
  void CloseWhileMutating(ChurningVm& vm, const ChurningVm::Objects& spared = {}) {
    const bool late = daemon_ && vm.Below(2) == 0;
    if (late) Freeze(*daemon_);
    ASSERT_GCO_OK(gco_closure_start(vm.heap(), 0));
    vm.Mutate(60);
    vm.FreeGarbage(spared);
    vm.Mutate(30);
    gco_list deferred{};
    if (late) {
      EXPECT_EQ(gco_closure_poll(vm.heap(), &deferred), GCO_PENDING);
      Thaw(*daemon_);
    }
    ASSERT_GCO_OK(AwaitClosure(vm.heap(), deferred));
    for (const gco_item& item : std::span(deferred.items, deferred.count)) {
      EXPECT_EQ(item.kind, GCO_ITEM_UNREADABLE);
    }
  }

  void RescanningCycle(ChurningVm& vm) {
    gco_heap_maintain(vm.heap());
    ASSERT_GCO_OK(gco_prepare(vm.heap(), GCO_CYCLE_CONCURRENT));
    vm.Mutate(10);
    vm.AddRoots();
    ASSERT_GCO_OK(gco_pre_closure(vm.heap()));
    for (uint64_t rounds = 1 + vm.Below(3); rounds > 0; --rounds) {
      ASSERT_NO_FATAL_FAILURE(CloseWhileMutating(vm));
      if (rounds > 1) {
        ASSERT_GCO_OK(gco_rescan(vm.heap(), nullptr));
      }
      vm.Mutate(10);
    }
    vm.FinishBuilding();
    ASSERT_GCO_OK(gco_rescan(vm.heap(), nullptr));
    vm.AddRoots();
    gco_list deferred{};
    ASSERT_GCO_OK(gco_closure(vm.heap(), 0, &deferred));
    EXPECT_EQ(gco_verify(vm.heap()), GCO_OK) << gco_last_error();
    ASSERT_GCO_OK(gco_release(vm.heap()));
    EXPECT_EQ(vm.CountUnmarked(vm.Reachable()), 0);
    EXPECT_EQ(ReportOf(vm.heap()).engine, engine()) << ReportOf(vm.heap()).reason;
  }

  void RescansWith(Barrier barrier) {
    for (uint64_t seed = 1; seed <= seeds(); ++seed) {
      SCOPED_TRACE(seed);
      ChurningVm vm(PatientOptions(socket_dir_), kind(), barrier, seed);
      vm.Mutate(300);
      for (int cycle = 0; cycle < 2; ++cycle) ASSERT_NO_FATAL_FAILURE(RescanningCycle(vm));
      vm.Mutate(30);
      ExpectExactStoppedCycle(vm);
    }
  }

  const TempDir nobody_here_;
  std::optional<DaemonProcess> daemon_;
  std::string socket_dir_;
};

TEST_P(ConcurrentMarking, RescansCards) { RescansWith(Barrier::kCards); }

TEST_P(ConcurrentMarking, RescansNotedWrites) { RescansWith(Barrier::kNotes); }

// Where the kernel does not track, every page counts as written, and this holds all the same.
TEST_P(ConcurrentMarking, RescansWithoutABarrier) { RescansWith(Barrier::kKernel); }

TEST_P(ConcurrentMarking, MarksASnapshot) {
  for (uint64_t seed = 1; seed <= seeds(); ++seed) {
    SCOPED_TRACE(seed);
    ChurningVm vm(PatientOptions(socket_dir_), kind(), Barrier::kNone, seed);
    vm.Mutate(300);
    vm.FinishBuilding();
    vm.TakeOverwritten();
    const ChurningVm::Objects snapshot = vm.Reachable();
    gco_heap_maintain(vm.heap());
    ASSERT_GCO_OK(gco_prepare(vm.heap(), GCO_CYCLE_CONCURRENT));
    vm.AddRoots();
    ASSERT_GCO_OK(gco_pre_closure(vm.heap()));
    for (int round = 0; round < 2; ++round) {
      ASSERT_NO_FATAL_FAILURE(CloseWhileMutating(vm, snapshot));
      vm.AddRoots(vm.TakeOverwritten());
    }
    gco_list deferred{};
    ASSERT_GCO_OK(gco_closure(vm.heap(), 0, &deferred));
    ASSERT_GCO_OK(gco_release(vm.heap()));
    EXPECT_EQ(vm.CountUnmarked(snapshot), 0);
    EXPECT_EQ(ReportOf(vm.heap()).engine, engine()) << ReportOf(vm.heap()).reason;
    ExpectExactStoppedCycle(vm);
  }
}

TEST_P(ConcurrentMarking, VerifyCatchesAWriteThatNothingNamed) {
  ChurningVm vm(PatientOptions(socket_dir_), kind(), Barrier::kNone, 1);
  ChurningVm::Object* const hidden = vm.New(32);
  vm.FinishBuilding();
  gco_heap_maintain(vm.heap());
  ASSERT_GCO_OK(gco_prepare(vm.heap(), GCO_CYCLE_CONCURRENT));
  vm.AddRoots();
  ASSERT_GCO_OK(gco_pre_closure(vm.heap()));
  ASSERT_GCO_OK(gco_closure(vm.heap(), 0, nullptr));
  vm.Store(vm.root(), 3, hidden);
  ASSERT_GCO_OK(gco_rescan(vm.heap(), nullptr));
  vm.AddRoots();
  ASSERT_GCO_OK(gco_closure(vm.heap(), 0, nullptr));
  EXPECT_EQ(gco_verify(vm.heap()), GCO_ERROR_VERIFY);
}

// The slot that nothing named shows which parts were scanned.
TEST_P(ConcurrentMarking, RescansOnlyTheWrittenPartOfALargeObject) {
  ChurningVm vm(PatientOptions(socket_dir_), kind(), Barrier::kNone, 1);
  ChurningVm::Object* const array = vm.New(12 << 10);
  ChurningVm::Object* const named = vm.New(32);
  ChurningVm::Object* const unnamed = vm.New(32);
  vm.Store(vm.root(), 0, array);
  vm.FinishBuilding();
  gco_heap_maintain(vm.heap());
  ASSERT_GCO_OK(gco_prepare(vm.heap(), GCO_CYCLE_CONCURRENT));
  vm.AddRoots();
  // A mark that stale bytes might have set must not hide the array.
  ASSERT_GCO_OK(gco_space_preset_range(vm.space(), &array->slot(1390), 1));
  ASSERT_GCO_OK(gco_pre_closure(vm.heap()));
  ASSERT_GCO_OK(gco_closure(vm.heap(), 0, nullptr));
  vm.Store(array, 1400, named);
  vm.Store(array, 1401, unnamed);
  ASSERT_GCO_OK(gco_note_write(vm.heap(), &array->slot(1400), sizeof(void*)));
  ASSERT_GCO_OK(gco_rescan(vm.heap(), nullptr));
  ASSERT_GCO_OK(gco_closure(vm.heap(), 0, nullptr));
  EXPECT_EQ(gco_is_marked(vm.heap(), named), 1);
  EXPECT_EQ(gco_is_marked(vm.heap(), unnamed), 0);
}

TEST_P(ConcurrentMarking, PresetRangesAreExactAndNotScanned) {
  for (const uint32_t flags : {0U, uint32_t{GCO_CYCLE_CONCURRENT}}) {
    ChurningVm vm(PatientOptions(socket_dir_), kind(), Barrier::kNone, 1);
    ChurningVm::Object* const child = vm.New(32);
    ChurningVm::Object* const above = vm.New(48);
    ChurningVm::Object* const preset = vm.New(48);
    ChurningVm::Object* const below = vm.New(48);
    vm.Store(vm.root(), 0, preset);
    vm.Store(preset, 0, child);
    vm.FinishBuilding();
    gco_heap_maintain(vm.heap());
    ASSERT_GCO_OK(gco_prepare(vm.heap(), flags));
    ASSERT_GCO_OK(
        gco_space_preset_range(vm.space(), reinterpret_cast<char*>(below) + 1, 2 * 48 - 1));
    vm.AddRoots();
    ASSERT_GCO_OK(gco_pre_closure(vm.heap()));
    ASSERT_GCO_OK(gco_closure(vm.heap(), 0, nullptr));
    ASSERT_GCO_OK(gco_release(vm.heap()));
    EXPECT_EQ(vm.CountUnmarked({vm.root(), preset}), 0);
    EXPECT_EQ(vm.CountUnmarked({child, above, below}), 3);
    EXPECT_EQ(ReportOf(vm.heap()).marked_objects, 1);
    ExpectExactStoppedCycle(vm);
  }
}

std::string NameOf(const testing::TestParamInfo<ConcurrentMarking::ParamType>& info) {
  constexpr const char* kEngines[] = {"Local", "Daemon", "EmulatedCudaDaemon"};
  constexpr const char* kKinds[] = {"Typed", "Blocks", "Bounded"};
  return std::string(kEngines[std::get<0>(info.param)]) + kKinds[std::get<1>(info.param)];
}

INSTANTIATE_TEST_SUITE_P(
    Client, ConcurrentMarking,
    testing::Combine(testing::Values(GCO_ENGINE_LOCAL, GCO_ENGINE_CPU, GCO_ENGINE_CUDA),
                     testing::Values(GCO_SPACE_TYPED, GCO_SPACE_BLOCKS, GCO_SPACE_BOUNDED)),
    NameOf);

}  // namespace
}  // namespace gcoffload::test
