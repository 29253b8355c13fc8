// Live JVMs and a libgc program on the daemon with an emulated GPU. Every cycle is verified.
#include <gcoffload.h>
#include <gmock/gmock.h>

#include <thread>

#include "tests/kernels/gpu_host/live_runtime.h"

namespace gcoffload::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using Words = std::vector<std::string>;

const Words kG1Concurrent = {"-XX:+UseG1GC", "-XX:+ExplicitGCInvokesConcurrent",
                             "-XX:+AlwaysTenure"};

// Large rows, as the emulator's time goes by the object.
Words Java(Words flags, const char* megabytes) {
  flags.insert(flags.begin(), {GCOFFLOAD_JAVA, "-Xms256m", "-Xmx512m"});
  const char* const classes = GCOFFLOAD_BINARY_DIR "/tests/gpu-classes";
  flags.insert(flags.end(), {"-cp", classes, "Resident", megabytes, "2000"});
  return flags;
}

class GpuRuntime : public testing::Test {
 protected:
  void Start(const Words& command, const Words& flags = {"--engine", "cuda"}) {
    daemon_.emplace(flags, EmulatedDaemon());
    runtime_.emplace(Program("gcoffload"), *daemon_, command, true);
  }

  Turn CollectOnGpu() {
    const Turn turn = runtime_->Collect();
    EXPECT_GT(2 * turn.gpu_objects, turn.objects);
    std::printf("%zu cycles sent %lu of %lu KiB; then %lu faults\n", turn.cycles.size(),
                turn.uploaded_bytes >> 10, turn.heap_bytes >> 10, turn.write_faults);
    ++collections_;
    return turn;
  }

  json Device() const { return runtime_->Ask({"status"})["devices"].at(0); }

  void TearDown() override {
    if (!runtime_) return;
    const json report = runtime_->Finish();
    EXPECT_GE(report["verified"], collections_) << report;
    EXPECT_EQ(report["lost_marks"], 0) << report;
  }

  std::optional<DaemonProcess> daemon_;
  std::optional<LiveRuntime> runtime_;
  int collections_ = 0;
};

using NamedCommand = std::pair<const char*, Words>;
class EachGpuRuntime : public GpuRuntime, public testing::WithParamInterface<NamedCommand> {};

// The last collection is the first on a copy that tracking has kept up to date.
TEST_P(EachGpuRuntime, LosesNoMark) {
  Start(GetParam().second);
  for (int turn = 0; turn < 3; ++turn) CollectOnGpu();
}

INSTANTIATE_TEST_SUITE_P(
    With, EachGpuRuntime,
    testing::Values(NamedCommand{"G1Full", Java({"-XX:+UseG1GC"}, "16")},
                    NamedCommand{"G1Concurrent", Java(kG1Concurrent, "16")},
                    NamedCommand{"Shenandoah", Java({"-XX:+UseShenandoahGC"}, "16")},
                    NamedCommand{"Parallel", Java({"-XX:+UseParallelGC"}, "16")},
                    NamedCommand{"Libgc", {GCOFFLOAD_BINARY_DIR "/tests/bin/libgc_resident", "4"}}),
    [](const auto& command) { return command.param.first; });

TEST_F(GpuRuntime, DeviceMemoryFollowsAJvmsUseAndNotItsLimit) {
  Start(Java({"-XX:+UseG1GC", "-XX:-G1UseAdaptiveIHOP", "-XX:InitiatingHeapOccupancyPercent=100",
              "-Xms64m", "-Xmx16g"},
             "32"));
  const uint64_t heap_bytes = CollectOnGpu().heap_bytes;
  const uint64_t used_bytes = Device()["used_bytes"];
  EXPECT_LT(heap_bytes, 96 << 20);
  EXPECT_LT(used_bytes, 2 * heap_bytes);
  std::printf("%lu MiB on the device\n", used_bytes >> 20);
}

class TrackedGpuRuntime : public GpuRuntime {
 protected:
  void SetUp() override {
    if (gco_tracking_check() != GCO_OK) GTEST_SKIP() << gco_last_error();
  }

  // Until the heap is old, tracked, pinned and has huge pages.
  void WarmUp() {
    CollectOnGpu();
    std::this_thread::sleep_for(std::chrono::milliseconds(1500));
    for (int turn = 0; turn < 2; ++turn) CollectOnGpu();
  }
};

TEST_F(TrackedGpuRuntime, WithATwentiethOfTheOldHeapWrittenATenthAtMostGoesUpAgain) {
  Start(Java(kG1Concurrent, "64"));
  WarmUp();
  for (int turn = 0; turn < 3; ++turn) {
    const Turn resident = CollectOnGpu();
    EXPECT_GT(resident.uploaded_bytes, (64 << 20) / 25);
    EXPECT_LT(resident.uploaded_bytes, (64 << 20) / 10);
    // About one for each page written.
    EXPECT_GT(resident.write_faults, (64 << 20) / 4096 / 25);
    EXPECT_LT(resident.write_faults, (64 << 20) / 4096 / 10);
  }
}

// Under Shenandoah new objects go to the regions that the last cycle has emptied.
TEST_F(TrackedGpuRuntime, RegionsThatAreReusedStayPinned) {
  Start(Java({"-XX:+UseShenandoahGC", "-Xms512m"}, "16"));
  WarmUp();
  const int before = Device()["pins"];
  for (int turn = 0; turn < 4; ++turn) CollectOnGpu();
  EXPECT_GE(before, 8);
  EXPECT_LE(Device()["pins"].get<int>() - before, 2);
}

TEST_F(TrackedGpuRuntime, AJvmWhoseCyclesStayOnTheCpuIsNotTracked) {
  Start(Java(kG1Concurrent, "64"), {"--engine", "auto", "--gpu-tuning", "guess_fixed_us=1000000"});
  for (int turn = 0; turn < 3; ++turn) runtime_->Collect();
  const Turn turn = runtime_->Collect();
  EXPECT_GT(turn.objects, 0);
  EXPECT_EQ(turn.gpu_objects, 0);
  EXPECT_LT(turn.write_faults, 100);
}

TEST_F(TrackedGpuRuntime, TrackingEndsOnceCyclesHaveLeftTheGpu) {
  setenv("GCOFFLOAD_FAIL_AT_LAUNCH", "4", 1);
  Start(Java(kG1Concurrent, "64"), {"--engine", "cuda", "--restart-delay", "1h", "--gpu-tuning",
                                    "chain_rounds=256,chain_steps=65536"});
  unsetenv("GCOFFLOAD_FAIL_AT_LAUNCH");
  uint64_t most_faults = 0;
  for (int turn = 0; turn < 14; ++turn) {
    most_faults = std::max(most_faults, runtime_->Collect().write_faults);
  }
  EXPECT_EQ(Device()["failed"], true);
  EXPECT_GT(most_faults, 500);
  EXPECT_LT(runtime_->Collect().write_faults, 100);
}

TEST_F(GpuRuntime, StatusAndDoctorSayHowHeapsGoUp) {
  Start(Java({"-XX:+UseG1GC"}, "16"));
  EXPECT_EQ(Device()["upload"], "from pinned memory");
  runtime_->Finish();
  runtime_.reset();

  setenv("GCOFFLOAD_REFUSE_PINNING", "1", 1);
  Start(Java({"-XX:+UseG1GC"}, "16"));
  unsetenv("GCOFFLOAD_REFUSE_PINNING");
  const std::string staged = "staged on 4 threads: the emulated device does not pin this memory";
  EXPECT_EQ(Device()["upload"], staged);
  for (int turn = 0; turn < 3; ++turn) CollectOnGpu();
  for (const char* command : {"status", "doctor"}) {
    EXPECT_THAT(RunProgram({Program("gcoffload"), command}, {daemon_->environment()}).out,
                HasSubstr(staged));
  }
}

}  // namespace
}  // namespace gcoffload::test
