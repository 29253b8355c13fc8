// The Parallel collector's full collection.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "client/bindings/hotspot/collectors/collector.h"

namespace gcoffload::hotspot {
namespace {

constexpr size_t kMostWordsOfRegion = 16;

class Parallel : public Collector {
 public:
  explicit Parallel(const Jvm& jvm)
      : Collector({.kind = binding::kParallelFull,
                   .task = "17MarkFromRootsTask",
                   .closures = {jvm.release().parallel_closure},
                   .records_crossings = true}),
        jvm_(jvm) {}

  Terminator TerminatorOf(Address task, const Terminators& terminators) override {
    return terminators.MemberOf(task);
  }

  Regions Survey(Address, const Terminators&) override {
    if (stride_ == 0) MeasureSummary();
    const Extent heap = jvm_.reserved();
    Regions regions{region_shift_};
    for (Address bottom = heap.start; bottom < heap.end(); bottom += region_bytes()) {
      regions.all.push_back({bottom, bottom, bottom});
    }
    const VmStructs& structs = jvm_.structs();
    const auto add_space = [&](const char* type, const char* generation, const char* name,
                               bool marked_by_hotspot) {
      const Address space =
          At(At(structs.Field("ParallelScavengeHeap", generation)) + structs.Field(type, name));
      const Address bottom = At(space + structs.Field("MutableSpace", "_bottom"));
      const Address top = At(space + structs.Field("MutableSpace", "_top"));
      Require(
          heap.Contains(bottom) && top <= heap.end() && (bottom - heap.start) % region_bytes() == 0,
          "a space does not start at a region");
      for (Address start = bottom; start < top; start += region_bytes()) {
        const Address end = std::min(top, start + region_bytes());
        regions.all[(start - heap.start) >> region_shift_] = {start, end, end, marked_by_hotspot};
      }
    };
    add_space("PSOldGen", "_old_gen", "_object_space", false);
    for (const char* name : {"_eden_space", "_from_space", "_to_space"}) {
      // Marking a young String may deduplicate it.
      add_space("PSYoungGen", "_young_gen", name, jvm_.Flag("UseStringDeduplication"));
    }
    return regions;
  }

  // The heap's start and size, then the words and the number of bits of one bitmap or two.
  std::unique_ptr<Bitmap> FindBitmap(const Classes& classes) override {
    const Extent heap = jvm_.reserved();
    const uint64_t bits = heap.size >> jvm_.granule_shift();
    const std::vector<Address> fields = Peek(bitmap_.address, 6);
    Require(fields[0] == heap.start && fields[1] == heap.size / kWordBytes && fields[3] == bits,
            "Parallel's bitmap has an unknown layout");
    if (fields[5] != bits) return std::make_unique<PlainBitmap>(fields[2]);
    return std::make_unique<TwoEndedBitmap>(fields[2], fields[4], jvm_, classes);
  }

  bool FindLiveCounts(Address, Address) override { return true; }

  void AddLive(uint32_t, std::span<LiveBytes> live) override {
    // Relaxed, as in HotSpot: they are read after the workers have ended.
    for (const LiveBytes& each : live) {
      __atomic_fetch_add(&At<uint32_t>(first_count_ + each.region * stride_),
                         static_cast<uint32_t>(each.bytes / kWordBytes), __ATOMIC_RELAXED);
    }
  }

  // The task would scan the roots again, and record each derived pointer twice.
  void Drain(uint32_t worker, const Terminator& terminator, const Work&) override {
    empty_queues_(At(At(managers_) + worker * kWordBytes));
    steal_(terminator.address(), worker);
  }

 private:
  uint64_t region_bytes() const { return uint64_t{1} << region_shift_; }

  // Has a copy of the summary declare two regions full, in a scratch array, and sees what changes.
  void MeasureSummary() {
    const Extent heap = jvm_.reserved();
    std::vector<Address> copy = Peek(summary_.address, summary_.size / kWordBytes);
    // The bytes reserved for the array, the array, and its length.
    const size_t array = 1 + Search(copy, 3, "Parallel's regions", [&](const Address* words) {
                           return words[2] > 1 && words[2] < words[0] && words[0] < heap.size &&
                                  heap.size % words[2] == 0 &&
                                  std::has_single_bit(heap.size / words[2]);
                         });
    Require(copy[0] == heap.start, "Parallel's summary has an unknown layout");
    region_shift_ = std::countr_zero(heap.size / copy[array + 1]);
    std::vector<Address> scratch(2 * kMostWordsOfRegion);
    const Address real = std::exchange(copy[array], reinterpret_cast<Address>(scratch.data()));
    declare_full_(copy.data(), heap.start, heap.start + 2 * region_bytes());

    const std::span bytes(reinterpret_cast<const char*>(scratch.data()),
                          scratch.size() * kWordBytes);
    std::vector<uint64_t> counts;
    for (uint64_t offset = 0; offset < bytes.size(); offset += sizeof(uint32_t)) {
      uint32_t value = 0;
      std::memcpy(&value, &bytes[offset], sizeof value);
      const Address word = scratch[offset / kWordBytes];
      if (value == region_bytes() / kWordBytes && word != heap.start &&
          word != heap.start + region_bytes()) {
        counts.push_back(offset);
      }
    }
    Require(counts.size() == 2, "Parallel's counts of live words have an unknown layout");
    first_count_ = real + counts[0];
    stride_ = counts[1] - counts[0];
  }

  const Jvm& jvm_;
  const Libjvm& libjvm_ = jvm_.libjvm();
  const Libjvm::Symbol bitmap_ = libjvm_.Get("_ZN17PSParallelCompact12_mark_bitmapE");
  const Libjvm::Symbol summary_ = libjvm_.Get("_ZN17PSParallelCompact13_summary_dataE");
  const Address managers_ = libjvm_.Get("_ZN20ParCompactionManager14_manager_arrayE").address;
  void (*const declare_full_)(void* summary, Address from, Address to) =
      libjvm_.Function<void(void*, Address, Address)>(
          "_ZN19ParallelCompactData22summarize_dense_prefixEPP12HeapWordImplS2_");
  void (*const empty_queues_)(Address manager) =
      libjvm_.Function<void(Address)>("_ZN20ParCompactionManager21follow_marking_stacksEv");
  void (*const steal_)(Address terminator, uint32_t worker) =
      libjvm_.Function<void(Address, uint32_t)>("_Z18steal_marking_workR14TaskTerminatorj");

  uint32_t region_shift_ = 0;
  Address first_count_ = 0;
  uint64_t stride_ = 0;
};

}  // namespace

Collectors MakeParallel(const Jvm& jvm) {
  Collectors only;
  only.push_back(std::make_unique<Parallel>(jvm));
  return only;
}

}  // namespace gcoffload::hotspot
