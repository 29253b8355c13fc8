// What ptxas has made of the fast kernel, for each architecture of the build.
#include <gmock/gmock.h>

#include <map>
#include <sstream>

#include "kernels/cuda/tuning.h"
#include "tests/support/process.h"

namespace gcoffload::test {
namespace {

// Three mixes of kinds of space, for each of two widths of slot.
constexpr int kFastLoops = 6;

// An instruction names the scoreboard that its result will release, and those that it waits for.
struct Instruction {
  std::string text;
  uint64_t high_word;

  uint32_t releases() const { return 1U << (high_word >> 46 & 7); }
  uint32_t waits_for() const { return high_word >> 52 & 0x3f; }
  bool Has(const char* part) const { return text.find(part) != std::string::npos; }
};

using Code = std::vector<Instruction>;

// By architecture. An instruction takes two lines, and the second has only its high word.
std::map<std::string, Code> FastKernelsIn(const std::string& listing) {
  std::map<std::string, Code> kernels;
  std::istringstream lines(listing);
  std::string architecture;
  bool inside = false;
  for (std::string line, next; std::getline(lines, line);) {
    if (line.starts_with("arch = ")) architecture = line.substr(line.find("sm_"));
    if (line.find("Function :") != std::string::npos) {
      inside = line.find("FastKernel") != std::string::npos;
    } else if (inside && line.find("/* 0x") != std::string::npos && std::getline(lines, next)) {
      kernels[architecture].push_back(
          {line, std::stoull(next.substr(next.find("0x")), nullptr, 16)});
    }
  }
  return kernels;
}

// How many times a step's worth of such accesses are issued before any is waited for.
template <typename Matches>
int CountOverlaps(const Code& code, Matches matches) {
  int overlaps = 0;
  std::vector<uint32_t> in_flight;
  for (const Instruction& instruction : code) {
    std::erase_if(in_flight,
                  [&](uint32_t board) { return (instruction.waits_for() & board) != 0; });
    if (!matches(instruction)) continue;
    in_flight.push_back(instruction.releases());
    if (in_flight.size() == cuda::kSlotsInStep) ++overlaps;
  }
  return overlaps;
}

TEST(GpuSass, TheFastKernelOverlapsItsMarkTestsAndAtomicsOnGlobalAddresses) {
  const Outcome listing = RunProgram({GCOFFLOAD_SOURCE_DIR "/scripts/gpu-sass.sh", GCOFFLOAD_NVCC,
                                      GCOFFLOAD_BINARY_DIR "/cuda-tools", GCOFFLOAD_KERNELS});
  if (listing.status == 77) GTEST_SKIP() << listing.err;
  ASSERT_EQ(listing.status, 0) << listing.err;
  const std::map<std::string, Code> kernels = FastKernelsIn(listing.out);
  EXPECT_FALSE(kernels.empty());
  for (const auto& [architecture, code] : kernels) {
    SCOPED_TRACE(architecture);
    const auto tests = [](const Instruction& each) {
      return each.Has(" LDG.") && each.Has(".STRONG.GPU");
    };
    const auto sets = [](const Instruction& each) { return each.Has(" ATOMG.E.OR"); };
    const auto is_generic = [](const Instruction& each) { return each.Has(" ATOM."); };
    EXPECT_EQ(CountOverlaps(code, tests), kFastLoops);
    EXPECT_EQ(CountOverlaps(code, sets), kFastLoops);
    EXPECT_EQ(std::ranges::count_if(code, is_generic), 0);
  }
}

}  // namespace
}  // namespace gcoffload::test
