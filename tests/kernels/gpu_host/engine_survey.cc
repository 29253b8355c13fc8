#include <cstring>
#include <thread>

#include "client/replay/replay_heap.h"
#include "tests/kernels/gpu_host/gpu_bench.h"
#include "tests/support/process.h"

namespace gcoffload::bench {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kAllCards = 100;
constexpr uint32_t kFewCards = 5;

// Those most likely to matter come first.
constexpr const char* kSweep[] = {"",
                                  "fast_kernel=0",
                                  "test_first=0",
                                  "occupancy_percent=60",
                                  "long_steps=16",
                                  "long_steps=96,chain_steps=384",
                                  "short_steps=4",
                                  "short_steps=16",
                                  "chain_rounds=1",
                                  "chain_rounds=24,chain_steps=512",
                                  "move_blocks=32",
                                  "move_blocks=512",
                                  "shortest_copy_kib=4096",
                                  "slice_kib=8192",
                                  "slice_kib=262144",
                                  "pin=0",
                                  "pin=0,staging_threads=8",
                                  "pin=0,staging_kib=8192",
                                  "piece_slots=128",
                                  "piece_slots=2048",
                                  "narrow_entries=32",
                                  "narrow_entries=1024",
                                  "heap_kib_per_block=32"};

struct Pause {
  double total_ms = 0;
  std::string details;
};

// One heap, and one daemon after another to mark it.
class Survey {
 public:
  Survey(const replay::Workload& workload, std::string program)
      : program_(std::move(program)),
        heap_(workload,
              {.struct_size = sizeof(gco_heap_options),
               .flags = GCO_HEAP_ALWAYS_OFFLOAD,
               .socket_dir = sockets_.path().c_str(),
               .budget_ms = 600'000},
              true),
        live_(heap_.Collect(GCO_CYCLE_LOCAL).marked_objects) {
    std::printf("%lu live objects in %lu MiB\n", live_, workload.bytes() >> 20);
  }

  void StartDaemon(const std::string& engine, std::vector<std::string> flags = {}) {
    engine_ = engine;
    flags.insert(flags.begin(), {program_, "--socket-dir", sockets_.path(), "--engine", engine});
    daemon_.reset();
    test::Process& daemon = daemon_.emplace(flags);
    const auto ready = [&] { return daemon.err().find("ready on") != std::string::npos; };
    test::Eventually([&] { return ready() || !daemon.Running(); });
    if (!ready() || !test::Eventually([&] { return heap_.heap().Maintain(); })) {
      throw std::runtime_error("the daemon did not start: " + daemon.err());
    }
  }

  // The median of three, once the daemon has learnt the heap and has had time to pin it.
  double Measure(const std::string& name, uint32_t dirty_percent, uint32_t warm_ups) {
    const auto gibibytes = static_cast<double>(heap_.space().info().size) / (1 << 30);
    for (uint32_t cycle = 0; cycle < warm_ups; ++cycle) {
      Collect(dirty_percent);
      if (engine_ != "cpu") std::this_thread::sleep_for(50ms + 400ms * gibibytes);
    }
    std::array<Pause, 3> pauses;
    for (Pause& pause : pauses) pause = Collect(dirty_percent);
    std::ranges::sort(pauses, {}, &Pause::total_ms);
    std::printf("%-34s %3u%% dirty %9.2f ms %6.2f G objects/s  %s\n", name.c_str(), dirty_percent,
                pauses[1].total_ms, static_cast<double>(live_) / pauses[1].total_ms / 1e6,
                pauses[1].details.c_str());
    return pauses[1].total_ms;
  }

 private:
  // The cards are dirtied but the heap is not changed, so every cycle must mark the same.
  Pause Collect(uint32_t dirty_percent) {
    const gco_space_info& space = heap_.space().info();
    std::generate_n(space.cards, space.size >> space.card_shift,
                    [&] { return random_() % kAllCards < dirty_percent; });
    const gco_report report = heap_.Collect();
    if (report.engine == GCO_ENGINE_LOCAL ||
        (engine_ == "cuda" && report.engine != GCO_ENGINE_CUDA) ||
        std::strstr(report.reason, "left the GPU") != nullptr) {
      throw std::runtime_error("a cycle did not run on " + engine_ + ": " + report.reason);
    }
    if (report.marked_objects != live_) {
      throw std::runtime_error("a cycle marked " + std::to_string(report.marked_objects) +
                               " objects, not " + std::to_string(live_));
    }
    return {static_cast<double>(report.pause_ns) / 1e6, Describe(report)};
  }

  std::string Describe(const gco_report& report) {
    std::string text = report.engine == GCO_ENGINE_CUDA ? "on cuda:" : "on cpu:";
    for (uint32_t index = 0; index < report.phase_count; ++index) {
      auto phase = gco::Sized<gco_phase>();
      gco::Check(gco_phase_get(heap_.heap().get(), index, &phase));
      if (phase.wall_ns < report.pause_ns / 100) continue;
      char part[64];
      std::snprintf(part, sizeof part, " %s %.2f", phase.name,
                    static_cast<double>(phase.wall_ns) / 1e6);
      text += part;
    }
    return text + "; " + std::to_string(report.uploaded_bytes >> 10) + " KiB uploaded";
  }

  const std::string program_;
  const test::TempDir sockets_;
  replay::ReplayHeap heap_;
  const uint64_t live_;
  std::string engine_;
  std::optional<test::Process> daemon_;
  std::minstd_rand random_;
};

}  // namespace

void CompareEngines(const replay::Workload& workload, const std::string& program) {
  Survey survey(workload, program);
  double best_cpu = INFINITY;
  for (uint32_t threads = std::min(std::thread::hardware_concurrency(), 16U); threads != 0;
       threads /= 2) {
    survey.StartDaemon("cpu", {"--threads", std::to_string(threads)});
    best_cpu =
        std::min(best_cpu, survey.Measure("cpu, " + std::to_string(threads) + " threads", 0, 1));
  }
  for (const uint32_t dirty_percent : {kAllCards, kFewCards}) {
    survey.StartDaemon("cuda");
    const double gpu = survey.Measure("cuda", dirty_percent, 1);
    survey.StartDaemon("auto");
    const double chosen = survey.Measure("auto", dirty_percent, 3);
    std::printf("cuda is %.2f times as fast as the best cpu; auto takes %.2f times the better\n",
                best_cpu / gpu, chosen / std::min(best_cpu, gpu));
  }
}

void SweepTuning(const replay::Workload& workload, const std::string& program) {
  Survey survey(workload, program);
  for (const std::string setting : kSweep) {
    survey.StartDaemon("cuda", setting.empty() ? std::vector<std::string>()
                                               : std::vector<std::string>{"--gpu-tuning", setting});
    const std::string name = setting.empty() ? "the defaults" : setting;
    survey.Measure(name, kAllCards, 1);
    survey.Measure(name, kFewCards, 0);
  }
}

}  // namespace gcoffload::bench
