// What G1's full collection and its concurrent marking share.
#pragma once

#include <atomic>

#include "client/bindings/hotspot/collectors/collector.h"

namespace gcoffload::hotspot {

class G1Heap {
 public:
  // One of G1's region objects, for a region that is in use.
  struct UsedRegion {
    size_t index;
    Address object;
    Address bottom;
    Address top;
    uint32_t type;
  };

  explicit G1Heap(const Jvm& jvm) : jvm_(jvm) {}

  // The G1ConcurrentMark, which owns the bitmap of both kinds of cycle.
  Address ConcurrentMark();
  std::unique_ptr<Bitmap> FindBitmap();

  uint32_t region_shift() const { return At<uint32_t>(region_shift_); }
  std::vector<UsedRegion> UsedRegions() const;
  // `end_of` says where a region's objects of this cycle end.
  Regions Survey(const std::function<Address(const UsedRegion&)>& end_of,
                 uint32_t types_marked_by_hotspot) const;
  Address RegionObject(size_t index) const;
  // The words of a region object that follow its type.
  Extent FieldsAfterType() const;
  uint32_t TypeMask(const char* name) const;

  // Finds the counts that the statistics cache among `fields` adds to, and that `owner` points at.
  struct LiveCounts {
    Address first = 0;
    uint64_t stride = 0;
    void Add(std::span<const LiveBytes> live) const;
    void AddReferences(size_t region, uint64_t count) const;
  };
  bool FindLiveCounts(const std::vector<Address>& fields, Address owner, Address object,
                      LiveCounts& counts) const;

  std::atomic<uint64_t> full_collections = 0;

 private:
  uint64_t MeasureStride(Address object) const;

  const Jvm& jvm_;
  const VmStructs& structs_ = jvm_.structs();
  const std::string region_class_ = std::string(jvm_.release().g1_prefix) + "HeapRegion";
  const Address region_shift_ = structs_.Field(region_class_, "LogOfHRGrainBytes");
  const uint64_t table_ = structs_.Field("G1CollectedHeap", "_hrm") +
                          structs_.Field(region_class_ + "Manager", "_regions") +
                          structs_.Field("G1HeapRegionTable", "_base");
  const uint64_t top_ = structs_.Field(region_class_, "_top");
  const uint64_t type_ = structs_.Field(region_class_, "_type");
  const uint32_t free_ = structs_.Int(region_class_ + "Type::FreeTag");
  const uint32_t starts_humongous_ = structs_.Int(region_class_ + "Type::StartsHumongousTag");
  const uint32_t continues_humongous_ = structs_.Int(region_class_ + "Type::ContinuesHumongousTag");

  Address concurrent_mark_ = 0;
};

}  // namespace gcoffload::hotspot
