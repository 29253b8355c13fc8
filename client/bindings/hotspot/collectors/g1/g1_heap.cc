#include "client/bindings/hotspot/collectors/g1/g1_heap.h"

#include <algorithm>
#include <array>

namespace gcoffload::hotspot {
namespace {

// How far into an object to look.
constexpr size_t kBitmapOwnerWords = 32;

constexpr uint32_t kCacheEntries = 1024;  // G1RegionMarkStatsCache::RegionMarkStatsCacheSize
constexpr size_t kMostWordsOfCounts = 8;

}  // namespace

Address G1Heap::ConcurrentMark() {
  if (concurrent_mark_ != 0) return concurrent_mark_;
  const Libjvm::Types threads = jvm_.libjvm().TypesNamed("22G1ConcurrentMarkThread");
  const std::vector<Address> fields =
      Peek(jvm_.heap(), structs_.SizeOf("G1CollectedHeap") / kWordBytes);
  return concurrent_mark_ = fields[Search(fields, 1, "G1ConcurrentMark", [&](const Address* field) {
           const std::vector<Address> start = Peek(*field, 2);
           return start[1] == jvm_.heap() && threads.Include(start[0]);
         })];
}

std::unique_ptr<Bitmap> G1Heap::FindBitmap() {
  const Extent heap = jvm_.reserved();
  // The range covered, a shift, the words, and the number of bits.
  const auto is_bitmap = [&](const Address* words) {
    return words[0] == heap.start && words[1] == heap.size / kWordBytes &&
           words[4] == heap.size >> jvm_.granule_shift();
  };
  const Extent owner{ConcurrentMark(), kBitmapOwnerWords * kWordBytes};
  std::vector<Address> fields = Peek(owner.start, kBitmapOwnerWords);
  // Where there are two, the last pointer to either is to the one being built.
  std::vector<Address> pointers;
  std::ranges::copy_if(fields, std::back_inserter(pointers), [&](Address field) {
    return owner.Contains(field) && is_bitmap(Peek(field + kWordBytes, 5).data());
  });
  if (!pointers.empty()) fields = Peek(pointers.back(), 6);
  return std::make_unique<PlainBitmap>(fields[Search(fields, 5, "G1's bitmap", is_bitmap) + 3]);
}

Address G1Heap::RegionObject(size_t index) const {
  return Acquire(At(jvm_.heap() + table_) + index * kWordBytes);
}

Extent G1Heap::FieldsAfterType() const {
  const uint64_t start = (type_ / kWordBytes + 1) * kWordBytes;
  return {start, structs_.SizeOf(region_class_) - start};
}

uint32_t G1Heap::TypeMask(const char* name) const {
  return structs_.FindInt(region_class_ + "Type::" + name).value_or(0);
}

std::vector<G1Heap::UsedRegion> G1Heap::UsedRegions() const {
  const Extent heap = jvm_.reserved();
  std::vector<UsedRegion> used;
  for (size_t index = 0; index < heap.size >> region_shift(); ++index) {
    const Address object = RegionObject(index);
    if (object == 0) continue;
    const auto type = Acquire<uint32_t>(object + type_);
    if (type == free_) continue;
    used.push_back(
        {index, object, heap.start + (index << region_shift()), Acquire(object + top_), type});
  }
  return used;
}

Regions G1Heap::Survey(const std::function<Address(const UsedRegion&)>& end_of,
                       uint32_t types_marked_by_hotspot) const {
  const Extent heap = jvm_.reserved();
  Regions regions{region_shift()};
  for (Address bottom = heap.start; bottom < heap.end(); bottom += uint64_t{1} << regions.shift) {
    regions.all.push_back({bottom, bottom, bottom});
  }
  for (const UsedRegion& used : UsedRegions()) {
    Region& region = regions.all[used.index];
    region.limit = region.top = end_of(used);
    region.marked_by_hotspot = (used.type & types_marked_by_hotspot) != 0;
    if (used.type == starts_humongous_) {
      region.limit = std::min(region.top, region.bottom + (uint64_t{1} << jvm_.granule_shift()));
    } else if (used.type == continues_humongous_) {
      region.limit = region.bottom;
      region.top = used.top;
    }
  }
  return regions;
}

// Has a cache of G1's own making count one object into a scratch array, and sees where that lands.
uint64_t G1Heap::MeasureStride(Address object) const {
  const Libjvm& libjvm = jvm_.libjvm();
  const std::string cache_class = "_ZN22G1RegionMarkStatsCache";
  const auto construct =
      libjvm.Function<void(void*, void*, uint32_t)>(cache_class + "C1EP17G1RegionMarkStatsj");
  const auto reset = libjvm.Function<void(void*)>(cache_class + "5resetEv");
  const auto add =
      libjvm.Function<void(void*, Address)>(cache_class + "14add_live_wordsEP7oopDesc");
  const auto flush = libjvm.Function<void(void*)>(cache_class + "9evict_allEv");
  const auto destroy = libjvm.Function<void(void*)>(cache_class + "D1Ev");

  const Extent heap = jvm_.reserved();
  const size_t region = (object - heap.start) >> region_shift();
  if (region == 0) return 0;
  std::vector<uint64_t> counts(((heap.size >> region_shift()) + kCacheEntries) *
                               kMostWordsOfCounts);
  std::array<Address, 32> cache{};
  construct(cache.data(), counts.data(), kCacheEntries);
  reset(cache.data());
  add(cache.data(), object);
  flush(cache.data());
  destroy(cache.data());
  const size_t word = Search(counts, 1, "G1's count", [](const Address* at) { return *at != 0; });
  Require(word != 0 && word % region == 0, "G1's counts of live words have an unknown layout");
  return word / region * kWordBytes;
}

bool G1Heap::FindLiveCounts(const std::vector<Address>& fields, Address owner, Address object,
                            LiveCounts& counts) const {
  // The counts, the entries, their number, hits, misses, and a mask for the number. Past the end of
  // the object may lie another worker's cache, which has the same counts, or one that was freed.
  constexpr size_t kCacheWords = 6;
  constexpr size_t kOwnerWords = 256;
  const std::vector<Address> owned = Peek(owner, kOwnerWords);
  const auto is_cache = [&](const Address* words) {
    return words + kCacheWords <= fields.data() + fields.size() &&
           static_cast<uint32_t>(words[2]) == kCacheEntries && words[5] == kCacheEntries - 1 &&
           words[0] != 0 && std::ranges::count(owned, words[0]) != 0;
  };
  counts.first = fields[Search(fields, 1, "G1's counts of live words", is_cache)];
  if (counts.stride == 0) counts.stride = MeasureStride(object);
  // Any further count would be one that the agent does not hand back.
  Require(counts.stride == 0 ||
              counts.stride == (jvm_.release().g1_counts_references ? 2 : 1) * kWordBytes,
          "G1 keeps unknown counts for each region");
  return counts.stride != 0;
}

void G1Heap::LiveCounts::AddReferences(size_t region, uint64_t count) const {
  __atomic_fetch_add(&At(first + region * stride + kWordBytes), count, __ATOMIC_RELAXED);
}

void G1Heap::LiveCounts::Add(std::span<const LiveBytes> live) const {
  // Relaxed, as in G1: they are read after the workers have ended.
  for (const LiveBytes& each : live) {
    __atomic_fetch_add(&At(first + each.region * stride), each.bytes / kWordBytes,
                       __ATOMIC_RELAXED);
  }
}

}  // namespace gcoffload::hotspot
