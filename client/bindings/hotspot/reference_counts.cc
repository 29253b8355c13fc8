// G1 predicts what evacuating a region will cost from the references that lead into it. Counting
// them would slow the engines' inner loops for the sake of a forecast, so they are sampled instead:
// the slots in one window of the heap in kStride are read, and each stands for that many.
#include <bit>

#include "client/bindings/hotspot/import.h"

namespace gcoffload::hotspot {
namespace {

// In words of marks, each of which is a window. A prime, so that no layout keeps step. A region
// with 6,000 references is then counted to within about a tenth, and one with fewer is cheap
// anyway.
constexpr uint64_t kStride = 61;

}  // namespace

void Import::CountReferencesFrom(const Region& region) const {
  const Granules& granules = scene_.granules;
  const uint64_t end = granules.EndWord(region);
  const auto count_in = [&](Address object, Extent window) {
    scene_.classes.ForEachReference(object, window, [&](Slot slot, Address target) {
      const size_t into = scene_.RegionOf(target);
      if (into != scene_.RegionOf(slot.address) && into < scene_.regions.all.size()) {
        scene_.collector.AddReferences(into, kStride);
      }
    });
  };
  Address last = 0;  // of the objects that start before the window
  for (uint64_t seen = granules.FirstWord(region), word = RoundUp(seen, kStride);;
       word += kStride) {
    for (uint64_t before = std::min(word, end); before-- > seen;) {
      const uint64_t marks = UncoveredMarks(region, before);
      if (marks == 0) continue;
      last = granules.AddressOf(Granule::LastOf(marks, before));
      break;
    }
    seen = std::min(word, end);
    const Extent window{granules.AddressOf({word * 64}), uint64_t{64} << granules.shift};
    const bool reaches = last != 0 && last + scene_.classes.BytesOf(last) > window.start;
    if (reaches) count_in(last, window);
    if (word >= end && !reaches) return;
    if (word >= end) continue;
    ForEachBit(UncoveredMarks(region, word), word,
               [&](Granule granule) { count_in(granules.AddressOf(granule), window); });
  }
}

}  // namespace gcoffload::hotspot
