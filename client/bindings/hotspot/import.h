// Turns what the daemon has marked into HotSpot's marks and counts, without reading the objects.
//
// Marks are copied a word at a time, and each region is credited with the bytes that the census
// found in it. Two sorts of object are taken out of those: one that HotSpot has marked already, and
// one that it must mark itself, which is handed to its closure. An object that has been dealt with
// in either way is *covered*: the daemon has scanned it.
#pragma once

#include <numeric>

#include "client/bindings/hotspot/described_heap.h"
#include "client/bindings/hotspot/gang.h"
#include "client/bindings/hotspot/jvm/scanning.h"
#include "shm/pages.h"

namespace gcoffload::hotspot {

// The parts of a JVM that one cycle works on.
struct Scene {
  Collector& collector;
  const Classes& classes;
  Granules granules;
  Regions regions;
  std::unique_ptr<Bitmap> bitmap;

  size_t RegionOf(Address address) const { return (address - granules.start) >> regions.shift; }
};

// All of this needs safepoints held off, and a cycle that has not been superseded.
class Import {
 public:
  explicit Import(Scene& scene);

  uint64_t CoveredIn(uint64_t word) const { return covered_[word]; }
  bool Covers(Address object) const {
    const Granule granule = scene_.granules.Of(object);
    return (covered_[granule.word()] & granule.bit()) != 0;
  }
  // What the daemon's censuses have found in a region, over all rounds.
  uint64_t CountedBytes(size_t region) const { return counted_bytes_[region]; }
  uint64_t CountedBytes() const {
    return std::reduce(counted_bytes_.begin(), counted_bytes_.end());
  }
  // This alone may run while safepoints pass.
  void AddCoveredTo(uint64_t* marks) const;

  // On one thread. If it throws, no more may be imported, and nothing may be taken as covered.
  void Begin(const Marked& marked);
  // Then on any workers, until it returns false.
  bool CopySome(uint32_t worker, Closure& closure);
  // The same, once all have finished copying: this can mark anywhere.
  bool HandOverSome(Closure& closure);

 private:
  // False if it was covered before.
  bool Cover(Address object);
  void CopyRegion(LiveBytes& live, Closure& closure);
  void CountReferencesFrom(const Region& region) const;
  void HandOverIfCrossing(LiveBytes& live, Closure& closure);
  uint64_t UncoveredMarks(const Region& region, uint64_t word) const;

  Scene& scene_;
  Pages covered_pages_;
  uint64_t* covered_;
  std::vector<uint64_t> counted_bytes_;
  const uint64_t* marks_ = nullptr;
  SharedList<LiveBytes> regions_;
  SharedList<Address> objects_;
  SharedList<Address> classes_;
};

}  // namespace gcoffload::hotspot
