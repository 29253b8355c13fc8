#include "client/bindings/hotspot/verification.h"

#include "client/bindings/hotspot/fallback.h"

namespace gcoffload::hotspot {

bool Verification::Begin() {
  bool has_closure = false;
  for (uint32_t worker = 0; worker < terminator_.workers(); ++worker) {
    has_closure |= offload_.ClosureOf(worker) != nullptr;
  }
  if (!offload_.has_imported() || !has_closure) return false;
  // When G1's mark stack overflows, its workers give up and marking goes on after the pause.
  if (!terminator_.Reset() && scene_.collector.traits().concurrent()) return false;

  for (size_t index = 0; index < scene_.regions.all.size(); ++index) {
    const Region& region = scene_.regions.all[index];
    if (region.limit == region.bottom || scene_.collector.WasFreed(index, region)) continue;
    regions_.push_back(region);
    for (uint64_t word = scene_.granules.FirstWord(region); word < scene_.granules.EndWord(region);
         ++word) {
      marks_before_.push_back(scene_.bitmap->Read(word));
    }
  }
  unscanned_.Restart() = regions_;
  return true;
}

void Verification::Rescan(Address object, Closure& closure) const {
  const Classes& classes = scene_.classes;
  const Address klass = classes.ClassOf(object);
  if (classes.IsOnlyScanned(klass)) return closure.Scan(object);
  if (!classes.IsReference(klass)) return;
  classes.ForEachReference(object, {object, classes.BytesOf(object)},
                           [&](Slot, Address target) { closure.Mark(target); });
  // Nothing would clear it.
  if (const Address referent = classes.UndiscoveredReferent(object)) closure.Mark(referent);
}

void Verification::Rescan(const Region& region, Closure& closure) const {
  const Granules& granules = scene_.granules;
  uint64_t bytes = 0;
  for (uint64_t word = granules.FirstWord(region); word < granules.EndWord(region); ++word) {
    ForEachBit(offload_.import().CoveredIn(word), word, [&](Granule granule) {
      const Address object = granules.AddressOf(granule);
      // HotSpot never marks in a closed archive.
      if (scene_.bitmap->IsMarked(granule)) Rescan(object, closure);
      bytes += scene_.classes.BytesOf(object);
    });
  }
  const uint64_t counted = offload_.import().CountedBytes(scene_.RegionOf(region.bottom));
  if (counted != bytes) TheTally().CountWrongBytes(region.bottom, counted, bytes);
}

void Verification::Count() const {
  const Granules& granules = scene_.granules;
  uint64_t lost = 0;
  Address first_lost = 0;
  auto before = marks_before_.begin();
  for (const Region& region : regions_) {
    for (uint64_t word = granules.FirstWord(region); word < granules.EndWord(region); ++word) {
      ForEachBit(scene_.bitmap->Read(word) & ~*before++, word, [&](Granule granule) {
        if (lost++ == 0) first_lost = granules.AddressOf(granule);
      });
    }
  }
  TheTally().CountComparison("HotSpot", lost, first_lost);
}

void Verification::Run(uint32_t worker, const Collector::Work& work) noexcept {
  barrier_.arrive_and_wait();
  if (worker == 0) Attempt([&] { begun_ = Begin(); });
  barrier_.arrive_and_wait();
  if (!begun_) return;
  if (Closure* const closure = offload_.ClosureOf(worker)) {
    for (std::span<Region> next; !(next = unscanned_.Claim(1)).empty();) Rescan(next[0], *closure);
  }
  scene_.collector.Drain(worker, terminator_, work);
  barrier_.arrive_and_wait();
  if (worker == 0) Count();
}

}  // namespace gcoffload::hotspot
