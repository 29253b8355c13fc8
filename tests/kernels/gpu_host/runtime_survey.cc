#include <thread>

#include "tests/kernels/gpu_host/gpu_bench.h"
#include "tests/kernels/gpu_host/live_runtime.h"

namespace gcoffload::bench {
namespace {

using namespace std::chrono_literals;
using Words = std::vector<std::string>;

// On a GPU: one to ask for tracking, one that begins it, and one to spare.
constexpr int kWarmUpsOnGpu = 3;

// The median of three collections.
test::Turn Measure(const std::string& bin, const Words& flags, const Words& command, bool verify) {
  const bool on_gpu = flags[1] == "cuda";
  test::DaemonProcess daemon(flags, bin + "/gcoffloadd");
  test::LiveRuntime runtime(bin + "/gcoffload", daemon, command, verify);
  for (int turn = 0; turn < (on_gpu ? kWarmUpsOnGpu : 1); ++turn) {
    const uint64_t heap_mib = runtime.Collect().heap_bytes >> 20;
    if (on_gpu) std::this_thread::sleep_for(50ms + 400us * heap_mib);  // for it to be pinned
  }
  std::array<test::Turn, 3> turns;
  for (test::Turn& turn : turns) {
    turn = runtime.Collect();
    if (turn.objects == 0 || (on_gpu && 2 * turn.gpu_objects < turn.objects)) {
      throw std::runtime_error("a collection was not marked by the " + flags[1] + " engine");
    }
  }
  const nlohmann::json report = runtime.Finish();
  if (verify && (report["verified"] < turns.size() || report["lost_marks"] != 0)) {
    throw std::runtime_error("marks were lost, or not compared: " + report.dump());
  }
  std::ranges::sort(turns, {}, &test::Turn::mark_ms);
  return turns[1];
}

void Print(const std::string& name, const test::Turn& turn) {
  std::printf(
      "%-16s mark %8.2f ms, host CPU %8.2f ms, sent %7lu of %7lu KiB; the program's writes "
      "%6.2f ms and %lu faults\n",
      name.c_str(), turn.mark_ms, turn.daemon_cpu_ms, turn.uploaded_bytes >> 10,
      turn.heap_bytes >> 10, turn.write_ms, turn.write_faults);
}

}  // namespace

void VerifyRuntime(const std::string& bin, const Words& command) {
  const test::Turn turn = Measure(bin, {"--engine", "cuda"}, command, true);
  std::printf("no mark lost; cuda marked %lu of %lu objects\n", turn.gpu_objects, turn.objects);
}

void CompareEnginesOnRuntime(const std::string& bin, const Words& command) {
  const test::Turn gpu = Measure(bin, {"--engine", "cuda"}, command, false);
  Print("cuda", gpu);
  for (const int threads : {16, 4, 2, 1}) {
    const std::string count = std::to_string(threads);
    const test::Turn cpu = Measure(bin, {"--engine", "cpu", "--threads", count}, command, false);
    Print("cpu, " + count + " threads", cpu);
    if (threads != 16) continue;
    std::printf("  beside that, cuda is %.2f times as fast, for %.2f of the CPU time\n",
                cpu.mark_ms / gpu.mark_ms, gpu.daemon_cpu_ms / cpu.daemon_cpu_ms);
  }
}

}  // namespace gcoffload::bench
