// A stall is judged by work: a daemon that answers while its engine is wedged has stalled, and one
// that is slow or busy has not.
#include <gmock/gmock.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "kernels/cpu/cpu_engine.h"
#include "tests/support/process.h"
#include "tests/support/small_vm.h"

namespace gcoffload::test {
namespace {

// Holds the CPU engine's threads still, and no others.
class WedgedEngine {
 public:
  explicit WedgedEngine(pid_t daemon) {
    const std::filesystem::path tasks = "/proc/" + std::to_string(daemon) + "/task";
    for (const std::filesystem::path& task : std::filesystem::directory_iterator(tasks)) {
      if (!ReadFile(task / "comm").starts_with(CpuEngine::kThreadName)) continue;
      const pid_t thread = std::stoi(task.filename());
      if (ptrace(PTRACE_SEIZE, thread, 0, 0) != 0) return;
      ptrace(PTRACE_INTERRUPT, thread, 0, 0);
      waitpid(thread, nullptr, __WALL);
      threads_.push_back(thread);
    }
  }
  WedgedEngine(const WedgedEngine&) = delete;
  WedgedEngine& operator=(const WedgedEngine&) = delete;
  ~WedgedEngine() {
    for (const pid_t thread : threads_) ptrace(PTRACE_DETACH, thread, 0, 0);
  }

  bool holds() const { return !threads_.empty(); }

 private:
  std::vector<pid_t> threads_;
};

gco_heap_options OptionsFor(const DaemonProcess& daemon, uint32_t stall_ms) {
  return {.struct_size = sizeof(gco_heap_options),
          .flags = GCO_HEAP_ALWAYS_OFFLOAD,
          .socket_dir = daemon.socket_dir().c_str(),
          .stall_ms = stall_ms,
          .budget_ms = 200'000};
}

TEST(Stall, AWedgedEngineIsGivenUpAndShownToOperators) {
  DaemonProcess daemon;
  SmallVm vm(OptionsFor(daemon, 1000));
  vm.roots.push_back(vm.NewTree(1000));
  const auto longest_stall = [&] {
    const Outcome status =
        RunProgram({Program("gcoffload"), "status", "--json"}, {daemon.environment()});
    return nlohmann::json::parse(status.out)["longest_stall_ns"].get<uint64_t>();
  };
  {
    const WedgedEngine wedged(daemon.process().pid());
    if (!wedged.holds()) GTEST_SKIP() << "ptrace is not allowed here";
    const gco_report report = vm.Collect();
    EXPECT_EQ(report.fallback, GCO_FALLBACK_STALLED) << report.reason;
    EXPECT_EQ(report.marked_objects, 1000);
    EXPECT_TRUE(Eventually([&] { return longest_stall() > 900'000'000; }));
  }
  EXPECT_TRUE(Eventually([&] { return longest_stall() == 0; }));
  EXPECT_TRUE(Eventually([&] { return vm.Collect().engine == GCO_ENGINE_CPU; }));
}

TEST(Stall, AWedgedCallHoldsUpNoOtherTenantsTeardown) {
  DaemonProcess daemon;
  const auto descriptors = [&] {
    return std::ranges::distance(std::filesystem::directory_iterator(
        "/proc/" + std::to_string(daemon.process().pid()) + "/fd"));
  };
  SmallVm stuck(OptionsFor(daemon, 1000));
  stuck.roots.push_back(stuck.NewTree(1000));
  const WedgedEngine wedged(daemon.process().pid());
  if (!wedged.holds()) GTEST_SKIP() << "ptrace is not allowed here";
  ASSERT_EQ(stuck.Collect().fallback, GCO_FALLBACK_STALLED);
  ASSERT_TRUE(Eventually(
      [&] { return daemon.process().err().find("tenant 1 left") != std::string::npos; }));
  const auto before = descriptors();
  {
    SmallVm other(OptionsFor(daemon, 20'000));
    ASSERT_TRUE(other.heap().Maintain());
    ASSERT_GT(descriptors(), before);
  }
  EXPECT_TRUE(Eventually([&] { return descriptors() <= before; }, std::chrono::seconds(20)));
}

TEST(Stall, AWedgedEngineStarvesTheWatchdog) {
  const TempDir dir;
  Process daemon({Program("gcoffloadd"), "--socket-dir", dir.path(), "--engine", "cpu"},
                 {"WATCHDOG_USEC=1500000"});
  ASSERT_TRUE(Eventually([&] { return daemon.err().find("ready") != std::string::npos; }));
  SmallVm vm({.struct_size = sizeof(gco_heap_options),
              .flags = GCO_HEAP_ALWAYS_OFFLOAD,
              .socket_dir = dir.path().c_str(),
              .stall_ms = 200});
  vm.roots.push_back(vm.NewTree(1000));
  ASSERT_TRUE(Eventually([&] { return vm.Collect().engine == GCO_ENGINE_CPU; }));
  const WedgedEngine wedged(daemon.pid());
  if (!wedged.holds()) GTEST_SKIP() << "ptrace is not allowed here";
  EXPECT_TRUE(Eventually([&] {
    vm.Collect();  // which gives up long before the watchdog would
    return daemon.err().find("the watchdog is not fed") != std::string::npos;
  }));
}

TEST(Stall, ALongPrepareShowsProgress) {
  const DaemonProcess daemon;
  SmallVm vm(OptionsFor(daemon, 500));
  for (uint32_t i = 0; i < 1'000'000; ++i) vm.AddRow(SmallVm::kFirstFreeKey + i);
  vm.roots.push_back(vm.NewTree(10));
  for (int cycle = 0; cycle < 2; ++cycle) {
    const gco_report report = vm.Collect();
    EXPECT_EQ(report.engine, GCO_ENGINE_CPU) << report.reason;
  }
}

TEST(Stall, WaitingWithinTheBatchDelayIsProgress) {
  const DaemonProcess daemon({"--engine", "cuda", "--batch-delay", "1s"}, EmulatedDaemon());
  SmallVm vm(OptionsFor(daemon, 750));
  vm.roots.push_back(vm.NewTree(10));
  const gco_report report = vm.Collect();
  EXPECT_EQ(report.engine, GCO_ENGINE_CUDA) << report.reason;
}

}  // namespace
}  // namespace gcoffload::test
