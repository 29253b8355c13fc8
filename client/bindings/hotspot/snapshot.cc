#include "client/bindings/hotspot/snapshot.h"

#include "client/bindings/hotspot/fallback.h"

namespace gcoffload::hotspot {
namespace {

// The daemon ignores references to uncommitted memory, which it knows in chunks of 2 MiB.
constexpr uint32_t kChunkShift = 21;

}  // namespace

Snapshot::Snapshot(Scene& scene, const DaemonCycle& cycle) : scene_(scene) {
  const std::span<const Region> all = scene.regions.all;
  const uint32_t shift = scene.regions.shift;
  const size_t in_chunk = size_t{1} << (std::max(shift, kChunkShift) - shift);
  for (size_t first = 0; first < all.size(); first += in_chunk) {
    const auto chunk = all.subspan(first, std::min(in_chunk, all.size() - first));
    if (std::ranges::all_of(chunk, [](auto& region) { return region.top == region.bottom; })) {
      continue;
    }
    for (const Region& region : chunk) {
      const Address end = region.bottom + (uint64_t{1} << shift);
      if (region.limit < end) to_preset_.push_back({region.limit, end - region.limit});
      const bool alone = region.bottom < region.limit && region.limit < region.top;
      if (alone && cycle.Describes(scene.classes.ClassOf(region.bottom)) &&
          scene.classes.IsUnmistakablyPrimitive(region.bottom)) {
        harmless_.push_back({scene.RegionOf(region.bottom), scene.classes.BytesOf(region.bottom)});
      }
    }
  }
}

void Snapshot::Preset(DaemonCycle& cycle) {
  for (const Extent extent : std::exchange(to_preset_, {})) cycle.Preset(extent);
}

// The daemon found an object of the array's own size there. That is the array, a header torn
// between it and other primitives, or a new humongous array, which is whole and does not move.
bool Snapshot::WasReadHarmlessly(size_t region, const Marked& marked) const {
  const auto array = std::ranges::find(harmless_, region, &LoneArray::region);
  return array != harmless_.end() && std::ranges::any_of(marked.regions, [&](auto& counted) {
           return counted.address == &At(scene_.regions.all[region].bottom) &&
                  counted.live_bytes == array->bytes;
         });
}

void Snapshot::Check(const Marked& marked, const Import& import) {
  for (size_t index = 0; index < scene_.regions.all.size(); ++index) {
    Region& region = scene_.regions.all[index];
    if (region.limit == region.bottom || !scene_.collector.WasFreed(index, region)) continue;
    Require(region.limit < region.top, "a region was freed while it was being marked");
    const bool was_read =
        (marked.marks[scene_.granules.FirstWord(region)] & 1) != 0 && !import.Covers(region.bottom);
    if (was_read && !WasReadHarmlessly(index, marked)) throw Fallback{kInterrupted};
    to_preset_.push_back({region.bottom, region.limit - region.bottom});
    region.limit = region.bottom;
  }
  for (const gco_item& item : marked.deferred) {
    if (item.kind != GCO_ITEM_OBJECT) throw Fallback{kUnreadableObject};
  }
}

}  // namespace gcoffload::hotspot
