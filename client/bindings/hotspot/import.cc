#include "client/bindings/hotspot/import.h"

#include <array>
#include <bit>

namespace gcoffload::hotspot {
namespace {

// A safepoint waits for one step: some tens of microseconds, unless a region is larger.
constexpr uint64_t kStepBytes = uint64_t{4} << 20;
constexpr size_t kStepObjects = 512;

constexpr size_t kBlockWords = 512;

}  // namespace

Import::Import(Scene& scene)
    : scene_(scene),
      covered_pages_(Pages::Map(
          RoundUp((scene.regions.all.size() << scene.regions.shift >> scene.granules.shift) / 8,
                  PageSize()))),
      covered_(covered_pages_.get<uint64_t>()),
      counted_bytes_(scene.regions.all.size()) {
  if (!covered_pages_) throw std::bad_alloc();
  madvise(covered_, covered_pages_.size(), MADV_HUGEPAGE);
}

bool Import::Cover(Address object) {
  if (Covers(object)) return false;
  const Granule granule = scene_.granules.Of(object);
  covered_[granule.word()] |= granule.bit();
  return true;
}

void Import::AddCoveredTo(uint64_t* marks) const {
  for (const Region& region : scene_.regions.all) {
    const uint64_t end = scene_.granules.EndWord(region);
    for (uint64_t word = scene_.granules.FirstWord(region); word < end; ++word) {
      marks[word] |= covered_[word];
    }
  }
}

void Import::Begin(const Marked& marked) {
  marks_ = marked.marks;
  classes_.Restart() = marked.classes;
  std::vector<uint64_t> bytes(scene_.regions.all.size());
  for (const gco_region& region : marked.regions) {
    bytes.at(scene_.RegionOf(reinterpret_cast<Address>(region.address))) = region.live_bytes;
  }

  std::ranges::transform(bytes, counted_bytes_, counted_bytes_.begin(), std::plus());

  std::vector<Address>& objects = objects_.Restart();
  const auto hand_over = [&](const void* pointer) {
    const auto object = reinterpret_cast<Address>(pointer);
    if (!Cover(object)) return;
    objects.push_back(object);
    bytes[scene_.RegionOf(object)] -= scene_.classes.BytesOf(object);
  };
  for (const gco_item& item : marked.deferred) hand_over(item.object);
  for (const gco_item& item : marked.unsettled_references) hand_over(item.object);
  std::ranges::for_each(marked.unusual_headers, hand_over);

  std::vector<LiveBytes>& regions = regions_.Restart();
  for (size_t region = 0; region < bytes.size(); ++region) {
    if (bytes[region] != 0) regions.push_back({region, bytes[region]});
  }
}

// What lies past the limit is preset.
uint64_t Import::UncoveredMarks(const Region& region, uint64_t word) const {
  const uint64_t below_limit = scene_.granules.Of(region.limit).number - word * 64;
  const uint64_t marks = marks_[word] & ~covered_[word];
  return below_limit >= 64 ? marks : marks & ((uint64_t{1} << below_limit) - 1);
}

// Only a region's last object can reach into the next.
void Import::HandOverIfCrossing(LiveBytes& live, Closure& closure) {
  const Region& region = scene_.regions.all[live.region];
  const Granules& granules = scene_.granules;
  for (uint64_t word = granules.EndWord(region); word-- > granules.FirstWord(region);) {
    const uint64_t marks = UncoveredMarks(region, word);
    if (marks == 0) continue;
    const Address object = granules.AddressOf(Granule::LastOf(marks, word));
    const uint64_t bytes = scene_.classes.BytesOf(object);
    if (scene_.RegionOf(object + bytes - 1) == live.region) return;
    Cover(object);
    live.bytes -= bytes;
    return closure.Mark(object);
  }
}

void Import::CopyRegion(LiveBytes& live, Closure& closure) {
  const Region& region = scene_.regions.all[live.region];
  const Granules granules = scene_.granules;
  if (region.limit == region.bottom || scene_.collector.WasFreed(live.region, region)) {
    live.bytes = 0;
    return;
  }
  if (scene_.collector.traits().records_crossings) HandOverIfCrossing(live, closure);
  if (scene_.collector.traits().counts_references) CountReferencesFrom(region);

  std::array<uint64_t, kBlockWords> storage;
  const uint64_t end = granules.EndWord(region);
  for (uint64_t first = granules.FirstWord(region); first < end; first += kBlockWords) {
    const std::span block(storage.data(), std::min(kBlockWords, end - first));
    for (size_t i = 0; i < block.size(); ++i) block[i] = marks_[first + i] & ~covered_[first + i];
    block.back() = UncoveredMarks(region, first + block.size() - 1);
    for (size_t i = 0; i < block.size(); ++i) covered_[first + i] |= block[i];

    // The objects that are left in the block are for HotSpot to count.
    if (!region.marked_by_hotspot) scene_.bitmap->Merge(first, block);
    for (size_t i = 0; i < block.size(); ++i) {
      ForEachBit(block[i], first + i, [&](Granule granule) {
        const Address object = granules.AddressOf(granule);
        live.bytes -= scene_.classes.BytesOf(object);
        if (region.marked_by_hotspot) closure.Mark(object);
      });
    }
  }
}

bool Import::CopySome(uint32_t worker, Closure& closure) {
  const std::span<LiveBytes> step =
      regions_.Claim(std::max<size_t>(1, kStepBytes >> scene_.regions.shift));
  for (LiveBytes& live : step) CopyRegion(live, closure);
  scene_.collector.AddLive(worker, step);
  return !step.empty();
}

bool Import::HandOverSome(Closure& closure) {
  const std::span<Address> classes = classes_.Claim(kStepObjects);
  for (const Address klass : classes) closure.KeepAlive(klass);
  const std::span<Address> objects = objects_.Claim(kStepObjects);
  for (const Address object : objects) closure.Mark(object);
  return !classes.empty() || !objects.empty();
}

}  // namespace gcoffload::hotspot
