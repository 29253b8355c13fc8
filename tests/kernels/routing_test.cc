// Which engine and which device a cycle goes to. Devices are emulated.
#include "kernels/routing/upload_forecast.h"
#include "tests/kernels/gpu_fixture.h"

namespace gcoffload::test {
namespace {

using routing::Placement;
using routing::Route;
using testing::HasSubstr;

using Routing = GpuTest;

TEST_F(Routing, AutoMeasuresTheCpuFirstAndThenTriesTheGpu) {
  const cuda::CudaOptions options =
      Tuned("guess_fixed_us=0,guess_objects_per_us=1000000,guess_upload_mb_per_s=1000000000");
  router_ = std::make_unique<routing::CostRouter>(options.tuning);
  Start(options);
  Tenant& tenant = Add(GraphHeap(kNodes));
  const CycleStats first = tenant.Collect();
  EXPECT_FALSE(first.used_gpu);
  EXPECT_THAT(first.engine_reason, HasSubstr("first cycle"));
  const CycleStats second = tenant.Collect();
  EXPECT_TRUE(second.used_gpu);
  EXPECT_THAT(second.engine_reason, HasSubstr("ms on the GPU"));
}

// Remembers what it was last asked and told.
class RecordingRouter final : public routing::Router {
 public:
  Route Choose(const routing::Habits& /*habits*/, const routing::Demand& asked) override {
    demand = asked;
    return {engines, "recorded"};
  }
  void Learn(const routing::CycleCost& told, routing::Habits& /*habits*/) override { cost = told; }

  Route::Engines engines = Route::kGpuThenCpu;
  routing::Demand demand;
  routing::CycleCost cost;
};

class RecordedRouting : public GpuTest {
 protected:
  RecordedRouting() { router_.reset(recorded_); }

  RecordingRouter* const recorded_ = new RecordingRouter;
};

TEST_F(RecordedRouting, EveryUploadIsMeasuredWhetherOrNotPinningHasEnded) {
  Start();
  Tenant& tenant = Add(TreeHeap(kNodes));
  tenant.heap.script[0].roots = {RootAt(HighArena() + 64 * kNodeSize)};
  for (const bool pinned : {false, true}) {
    tenant.Collect();
    const routing::CycleCost& cost = recorded_->cost;
    EXPECT_EQ(cost.uploaded_bytes, kNodes * kNodeSize);
    EXPECT_EQ(cost.staged_bytes, pinned ? 0 : cost.uploaded_bytes);
    EXPECT_EQ(cost.pinning_unfinished, !pinned);
    EXPECT_GT(cost.upload_ns, 0);
    EXPECT_GT(cost.upload_core_ns, 0);
    AwaitPins(2);
  }
}

TEST_F(RecordedRouting, AConcurrentCycleIsRoutedByWhatItsFirstClosureSays) {
  Start();
  Tenant& tenant = AddResident();
  const MarkedImage image(tenant.heap);
  HeapImage concurrent = image.image();
  concurrent.concurrent = true;
  Model model;
  ASSERT_TRUE(model.Compile(concurrent).ok());
  MarkChanges changes;
  Ledger ledger(changes);
  ledger.Reset(1000);
  Frontier frontier;
  CycleStats stats;
  ASSERT_TRUE(changes.BeginCycle(model.spaces()) && frontier.roots.Push(RootAt(HighArena())));
  Job job{model, ledger, frontier, changes, tenant.collector.timings, stats};
  job.in_background = true;
  job.due = Clock::now() + std::chrono::hours(1);

  recorded_->engines = Route::kCpu;
  const std::unique_ptr<Tracer> tracer = engine_->NewTracer();
  tracer->Prepare(model);
  EXPECT_TRUE(tracer->Trace(job).ok());
  tracer->Release();
  EXPECT_TRUE(recorded_->demand.in_background);
  EXPECT_NEAR(recorded_->demand.ns_left, 3300e9, 300e9);
  EXPECT_EQ(recorded_->cost.cpu_objects, kResidentLive);
  EXPECT_GT(recorded_->cost.cpu_core_ns, 0);
}

TEST_F(Routing, ASmallFollowUpStaysOnTheCpuAndItsMarksReachTheDeviceLater) {
  UseRoutes({Route::kCpuThenGpu});
  Start(Tuned("wide_entries=64"));
  TestHeap heap = GraphHeap(kNodes / 2);
  // A node that refers to nothing, for the CPU to mark alone.
  const VmAddress loner = HighArena() + 1000 * kNodeSize;
  for (const uint64_t slot : {8, 16, 24}) heap.Store(loner + slot, 0);
  heap.script.insert(heap.script.begin(), {.roots = {RootAt(loner)}});
  heap.script.push_back(heap.script[1]);
  Add(std::move(heap)).PlayScript();
  EXPECT_EQ(status().counts.stays, 1);
}

TEST_F(Routing, AClosureCanBeHandedOverAgainAndAgain) {
  UseRoutes({Route::kCpuThenGpu});
  Start(Tuned(kHandOverAtOnce));
  EXPECT_EQ(Add(GraphHeap(kNodes)).Collect().marked_objects, kNodes);
  EXPECT_GT(status().counts.stays, 5);
}

TEST_F(Routing, TenantsSpreadOverDevicesAndStayWhereTheyAreResident) {
  Start({}, 2);
  for (int i = 0; i < 4; ++i) AddResident().Collect();
  for (const CycleStats& stats : CollectTogether()) {
    EXPECT_TRUE(stats.used_gpu);
    EXPECT_LT(stats.uploaded_bytes, 16 << 10);
  }
  EXPECT_EQ(status(0).resident_heaps, 2);
  EXPECT_EQ(status(1).resident_heaps, 2);
}

TEST_F(Routing, AStickyErrorOnOneDeviceEndsThemAll) {
  Start({}, 2);
  Tenant& unlucky = AddResident();
  Tenant& other = AddResident();
  unlucky.Collect();
  other.Collect();
  ASSERT_TRUE(other.collector.Prepare({}).ok());
  const uint64_t chains = device(1).chains;
  device(0).fail_at_chain = device(0).chains + 1;
  EXPECT_THAT(unlucky.Collect().engine_reason, HasSubstr("device failed"));

  std::vector<format::Item> deferred;
  uint64_t marked = 0;
  ASSERT_TRUE(other.collector.Closure(other.heap.script[0], deferred).ok() &&
              other.collector.Release(marked).ok());
  EXPECT_EQ(marked, kResidentLive);
  EXPECT_THAT(other.collector.stats.back().engine_reason, HasSubstr("device failed"));
  for (const CycleStats& stats : CollectTogether()) {
    EXPECT_STREQ(stats.engine_reason, "no GPU works");
  }
  EXPECT_EQ(device(1).chains, chains);
  EXPECT_EQ(failures_, 1);
  EXPECT_THAT(status(1).failure, HasSubstr("device failed"));
}

TEST_F(Routing, OnlyTheNamedDevicesAreOpened) {
  Start({.devices = {2}}, 3);
  ASSERT_EQ(engine_->status().size(), 1);
  EXPECT_EQ(status().device_number, 2);
  cuda::Devices devices;
  EXPECT_STREQ(simt::EmulatedHost(3)(std::array{0U, 3U}, devices).message(),
               "there is no CUDA device 3: this host has 3, from 0");
}

TEST(OpenEach, SkipsABrokenDeviceUnlessItWasNamed) {
  const auto open = [](uint32_t number, std::unique_ptr<cuda::Device>& device) -> Status {
    if (number == 0) return {Code::kInternal, "broken"};
    device = std::make_unique<simt::EmulatedDevice>(number);
    return {};
  };
  cuda::Devices devices;
  EXPECT_STREQ(cuda::OpenEach({}, 1, open, devices).message(), "CUDA device 0: broken");
  EXPECT_STREQ(cuda::OpenEach(std::array{0U, 1U}, 2, open, devices).message(),
               "CUDA device 0: broken");
  EXPECT_STREQ(cuda::OpenEach({}, 2, open, devices).message(), "");
  EXPECT_EQ(devices.size(), 1);
}

bool AllWork(size_t /*device*/) { return true; }

TEST(Placement, MovesATenantOnlyWhenWaitingWouldCostMore) {
  Placement placement({1000, 1000}, 4);
  Placement::Seat small;
  Placement::Seat neighbour;
  const auto only_first = [](size_t device) { return device == 0; };
  for (const auto& [neighbours_bytes, device] : {std::pair{40, 0}, {42, 1}}) {
    placement.BeginCycle(small, 10, only_first);
    placement.BeginCycle(neighbour, neighbours_bytes, only_first);
    placement.BeginCycle(small, 10, AllWork);
    EXPECT_EQ(small.device, device);
  }
}

TEST(Placement, PrefersRoomToIdleness) {
  Placement placement({100, 1000}, 4);
  Placement::Seat large;
  Placement::Seat idle;
  Placement::Seat late;
  placement.BeginCycle(large, 200, AllWork);
  placement.BeginCycle(idle, 40, AllWork);
  placement.EndCycle(idle);
  placement.BeginCycle(late, 40, AllWork);
  EXPECT_EQ(large.device, 1);
  EXPECT_EQ(idle.device, 0);
  EXPECT_EQ(late.device, 1);
  placement.GiveUp(idle);
  placement.BeginCycle(late, 40, AllWork);
  EXPECT_EQ(late.device, 0);
}

TEST(CostRouter, WeighsUploadAndNarrowWorkAgainstTheCpu) {
  routing::CostRouter router({.forget_cycles = 2});
  routing::Habits habits;
  const routing::CycleCost on_cpu{.cpu_objects = 1e7, .cpu_ns = 5e7};
  router.Learn(on_cpu, habits);
  router.Learn({.meant_for_gpu = true,
                .gpu_objects = 1e7,
                .gpu_ns = 1e7,
                .uploaded_bytes = 1e9,
                .upload_ns = 1e8},
               habits);
  EXPECT_EQ(router.Choose(habits, {50'000'000}).engines, Route::kCpuThenGpu);
  const Route dear = router.Choose(habits, {1'000'000'000});
  EXPECT_EQ(dear.engines, Route::kCpu);
  EXPECT_EQ(dear.reason,
            "estimated 50.0 ms on the CPU and 110.5 ms on the GPU (upload 100.0, CPU tail 0.0)");

  router.Learn({.meant_for_gpu = true, .cpu_objects = 1e7, .cpu_ns = 5e7}, habits);
  router.Learn(on_cpu, habits);
  EXPECT_EQ(router.Choose(habits, {0}).engines, Route::kCpu);
  router.Learn(on_cpu, habits);
  EXPECT_EQ(router.Choose(habits, {0}).engines, Route::kCpuThenGpu);
}

TEST(CostRouter, SavesCpuTimeInTheBackgroundAsLongAsTheCycleEndsInTime) {
  routing::CostRouter router({});
  routing::Habits habits;
  router.Learn({.cpu_objects = 1e7, .cpu_ns = 3e7, .cpu_core_ns = 4e8}, habits);
  routing::CycleCost on_gpu{.meant_for_gpu = true,
                            .gpu_objects = 1e7,
                            .gpu_ns = 4e7,
                            .uploaded_bytes = 1e9,
                            .upload_ns = 2e7,
                            .upload_core_ns = 1e7};
  router.Learn(on_gpu, habits);
  const auto choose = [&](bool in_background, double ns_left) {
    return router.Choose(habits, {1'000'000'000, in_background, ns_left});
  };
  EXPECT_EQ(choose(false, INFINITY).engines, Route::kCpu);
  EXPECT_EQ(choose(true, 6e7).engines, Route::kCpu);
  EXPECT_EQ(choose(true, 7e7).engines, Route::kCpuThenGpu);
  EXPECT_EQ(choose(true, INFINITY).reason,
            "estimated 400.0 ms of CPU time on the CPU and 10.5 ms on the GPU, both in time");

  // Now the GPU is the faster, and staging makes it the dearer.
  router.Learn({.cpu_objects = 1e7, .cpu_ns = 2e8, .cpu_core_ns = 2e8}, habits);
  on_gpu.staged_bytes = on_gpu.uploaded_bytes;
  on_gpu.upload_core_ns = 3e8;
  router.Learn(on_gpu, habits);
  EXPECT_EQ(choose(true, INFINITY).engines, Route::kCpu);
  EXPECT_EQ(choose(true, 1e8).engines, Route::kCpuThenGpu);
}

TEST(CostRouter, BelievesThatAHeapHasShrunkOnlyAfterManySmallCycles) {
  routing::CostRouter router({});
  routing::Habits habits;
  router.Learn({.cpu_objects = 1e7, .cpu_ns = 5e7}, habits);
  for (int cycle = 0; cycle < 9; ++cycle) {
    EXPECT_EQ(router.Choose(habits, {0}).engines, Route::kCpuThenGpu);
    router.Learn({.meant_for_gpu = true, .cpu_objects = 5000, .cpu_ns = 1e5}, habits);
  }
  EXPECT_EQ(router.Choose(habits, {0}).engines, Route::kCpu);
}

TEST(CostRouter, UsesTheStagedRateOnceThatIsWhatAHeapKeepsGetting) {
  const routing::CycleCost on_cpu{.cpu_objects = 1e7, .cpu_ns = 5e7};
  routing::CycleCost staged{.meant_for_gpu = true,
                            .uploaded_bytes = 1e9,
                            .staged_bytes = 9e8,
                            .upload_ns = 8e7,
                            .pinning_unfinished = true};
  routing::CostRouter router({});
  routing::Habits changing;
  routing::Habits other;
  router.Learn(on_cpu, changing);
  router.Learn(on_cpu, other);
  const auto reason = [&](const routing::Habits& habits) {
    return router.Choose(habits, {1'000'000'000}).reason;
  };
  router.Learn(staged, changing);
  EXPECT_THAT(reason(changing), HasSubstr("upload 20.0"));
  router.Learn(staged, changing);
  EXPECT_THAT(reason(changing), HasSubstr("upload 80.0"));
  EXPECT_THAT(reason(other), HasSubstr("upload 20.0"));
  staged.pinning_unfinished = false;  // the device has refused
  router.Learn(staged, changing);
  EXPECT_THAT(reason(other), HasSubstr("upload 80.0"));
}

TEST(UploadForecast, AsksForWritesOnlyWhileCyclesGoToAGpuAndGuessesUntilTheyCome) {
  constexpr uint64_t kBytes = 20 * format::kChunkSize;
  TestHeap heap;
  heap.AddSpace({.base = HighArena(), .size = kBytes, .flags = format::kTracksWrites});
  const MarkedImage image(heap);
  Model model;
  ASSERT_TRUE(model.Compile(image.image()).ok());
  routing::UploadForecast forecast(false, 5);
  struct Cycle {
    bool asked;
    uint64_t named_percent;
    uint64_t forecast_percent;
    bool for_gpu;
  };
  int number = 0;
  for (const Cycle cycle : {Cycle{false, 100, 5, false},
                            {false, 100, 5, true},
                            {true, 100, 5, true},
                            {true, 100, 5, true},
                            {true, 50, 50, false},
                            {true, 50, 50, false},
                            {true, 50, 50, false},
                            {false, 50, 50, false},
                            {false, 100, 50, false},
                            {false, 100, 5, true}}) {
    SCOPED_TRACE(++number);
    EXPECT_EQ(forecast.wants_writes(), cycle.asked);
    forecast.NoteWrites({{{HighArena(), kBytes * cycle.named_percent / 100}}});
    EXPECT_EQ(forecast.BeginCycle(model), kBytes * cycle.forecast_percent / 100);
    forecast.EndCycle(cycle.for_gpu);
  }
}

}  // namespace
}  // namespace gcoffload::test
