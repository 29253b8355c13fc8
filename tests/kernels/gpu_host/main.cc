#include <charconv>
#include <thread>

#include "tests/bench/bench.h"
#include "tests/kernels/gpu_host/gpu_bench.h"
#include "tests/simt/emulated_device.h"

namespace gcoffload::bench {
namespace {

constexpr char kUsage[] = R"(Usage: gpu_bench link (gpu | emulator) MIB
       gpu_bench (engines | sweep) DAEMON (SHAPE NODES | DUMP)
       gpu_bench libgc SHAPE NODES
       gpu_bench (verify | runtime) BIN PROGRAM [ARG...])";

uint32_t Count(const std::string& text) {
  uint32_t count = 0;
  const char* const end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  if (count == 0 || *end != '\0') throw std::runtime_error(text + " is not a count above 0");
  return count;
}

replay::ShapeWorkload Shape(const std::string& name, const std::string& nodes) {
  if (std::ranges::count(replay::kShapeNames, name) == 0) {
    throw std::runtime_error("there is no shape " + name);
  }
  return {name, Count(nodes)};
}

void Run(const std::vector<std::string>& words) {
  if (words.size() >= 3 && (words[0] == "verify" || words[0] == "runtime")) {
    const auto run = words[0] == "verify" ? VerifyRuntime : CompareEnginesOnRuntime;
    return run(words[1], {words.begin() + 2, words.end()});
  }
  if (words.size() < 3 || words.size() > 4) throw std::runtime_error(kUsage);
  if (words[0] == "link") {
    cuda::Devices devices;
    const cuda::DeviceOpener open =
        words[1] == "emulator" ? simt::EmulatedHostOfEnvironment() : cuda::OpenGpu;
    if (const Status status = open({}, devices); !status.ok()) {
      throw std::runtime_error(status.message());
    }
    for (const auto& device : devices) MeasureLink(*device, uint64_t{Count(words[2])} << 20);
  } else if (words[0] == "libgc") {
    const uint32_t threads = std::thread::hardware_concurrency();
    const double best = std::ranges::min(LibgcMarks(Shape(words[1], words[2]), threads));
    std::printf("libgc's mark phase, asked for %u markers: %.2f ms\n", threads, best);
  } else if (words[0] == "engines" || words[0] == "sweep") {
    const auto survey = words[0] == "engines" ? CompareEngines : SweepTuning;
    if (words.size() == 4) return survey(Shape(words[2], words[3]), words[1]);
    replay::DumpInput input(words[2], nullptr);
    survey(*replay::JavaWorkload(replay::ReadHprof(input), true), words[1]);
  } else {
    throw std::runtime_error(kUsage);
  }
}

}  // namespace
}  // namespace gcoffload::bench

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  gcoffload::bench::Run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
