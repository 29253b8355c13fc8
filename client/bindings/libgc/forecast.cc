#include "client/bindings/libgc/forecast.h"

#include <algorithm>

namespace gcoffload::libgc {
namespace {

// In nanoseconds. "Thresholds" in docs/runtimes.md measures each.
constexpr double kCycle = 500'000;
constexpr double kBlock = 60;      // to describe it, and to move its marks both ways
constexpr double kObject = 7;      // to mark it
constexpr double kWord = 0.5;      // to scan it
constexpr double kDeferred = 100;  // an object that comes back for the adapter to scan

// A procedure, or a descriptor that lies outside the object.
bool ComesBack(uintptr_t descriptor) {
  const uintptr_t tag = descriptor & GC_DS_TAGS;
  return tag == GC_DS_PROC || (tag == GC_DS_PER_OBJECT && static_cast<intptr_t>(descriptor) < 0);
}

}  // namespace

binding::Seconds ForecastMark(const Layout& layout) {
  uint64_t blocks = 0;
  uint64_t objects = 0;
  uint64_t words = 0;
  uint64_t deferred = 0;
  layout.ForEachHeader([&](const Header& header) {
    // Parallel markers keep the count only roughly.
    const uint64_t marked = std::min(header.mark_count, header.large() ? 1 : kBlockSize / kGranule);
    blocks += DivideRoundingUp(header.size, kBlockSize);
    objects += marked;
    words += header.descriptor != 0 ? marked * header.size / sizeof(void*) : 0;
    deferred += ComesBack(header.descriptor) ? marked : 0;
    return true;
  });
  const auto cost = [](uint64_t count, double each) {
    return binding::Seconds(static_cast<double>(count) * each * 1e-9);
  };
  return cost(1, kCycle) + cost(blocks, kBlock) + cost(objects, kObject) + cost(words, kWord) +
         cost(deferred, kDeferred);
}

}  // namespace gcoffload::libgc
