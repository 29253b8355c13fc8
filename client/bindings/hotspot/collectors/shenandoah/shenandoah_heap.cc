#include "client/bindings/hotspot/collectors/shenandoah/shenandoah_heap.h"

namespace gcoffload::hotspot {
namespace {

// The start of a ShenandoahMarkingContext.
struct Context {
  Address shift;
  Address heap_start;
  uint64_t heap_words;
  Address bitmap;
  uint64_t bits;
  Address bitmap_tops;
  Address mark_starts;
  Address mark_starts_by_address;
};

}  // namespace

std::vector<Address> ShenandoahHeap::Fields() const {
  return Peek(jvm_.heap(), structs_.SizeOf("ShenandoahHeap") / kWordBytes);
}

void ShenandoahHeap::FindContext() {
  const Extent heap = jvm_.reserved();
  const std::vector<Address> fields = Fields();
  context_ = fields[Search(fields, 1, "Shenandoah's marking context", [&](const Address* field) {
    const std::vector<Address> words = Peek(*field, sizeof(Context) / kWordBytes);
    const auto& context = At<Context>(reinterpret_cast<Address>(words.data()));
    return context.heap_start == heap.start && context.heap_words == heap.size / kWordBytes &&
           context.bits == 2 * heap.size >> jvm_.granule_shift() &&
           context.mark_starts_by_address ==
               context.mark_starts - (heap.start >> region_shift()) * kWordBytes;
  })];
}

Regions ShenandoahHeap::MarkedRegions() {
  if (context_ == 0) FindContext();
  const Extent heap = jvm_.reserved();
  Regions regions{region_shift()};
  for (size_t index = 0; index < heap.size >> regions.shift; ++index) {
    const Address bottom = heap.start + (index << regions.shift);
    const Address mark_start = At(At<Context>(context_).mark_starts + index * kWordBytes);
    Require(mark_start - bottom <= uint64_t{1} << regions.shift,
            "a region's top-at-mark-start is outside it");
    regions.all.push_back({bottom, mark_start, mark_start});
  }
  return regions;
}

TwoStrengthBitmap ShenandoahHeap::bitmap() const {
  return TwoStrengthBitmap(At<Context>(context_).bitmap);
}

ShenandoahHeap::Use ShenandoahHeap::UseOf(size_t region) const {
  const auto state = Acquire<int32_t>(RegionAt(region) + state_);
  if (std::ranges::count(with_objects_, state) != 0) return Use::kObjects;
  if (std::ranges::count(evacuated_, state) != 0) return Use::kEvacuated;
  return state == rest_of_object_ ? Use::kRestOfObject : Use::kNone;
}

// It is the one field after `_top` that points into every region.
void ShenandoahHeap::FindWatermark() {
  const Extent heap = jvm_.reserved();
  const auto points_inside = [&](uint64_t offset) {
    for (size_t index = 0; index < heap.size >> region_shift(); ++index) {
      const Address bottom = heap.start + (index << region_shift());
      if (Acquire(RegionAt(index) + offset) - bottom > uint64_t{1} << region_shift()) return false;
    }
    return true;
  };
  std::vector<Address> offsets;
  const uint64_t size = structs_.SizeOf("ShenandoahHeapRegion");
  for (uint64_t offset = structs_.Field("ShenandoahHeapRegion", "_top") + kWordBytes;
       offset + kWordBytes <= size; offset += kWordBytes) {
    offsets.push_back(offset);
  }
  watermark_ = offsets[Search(offsets, 1, "a region's update watermark",
                              [&](const Address* offset) { return points_inside(*offset); })];
}

Address& ShenandoahHeap::WatermarkOf(size_t region) {
  if (watermark_ == 0) FindWatermark();
  return At(RegionAt(region) + watermark_);
}

void ShenandoahHeap::AdvancePacer(uint64_t used_bytes) {
  if (!paces_) return;
  if (pacer_ == 0) {
    const Libjvm::Types history = jvm_.libjvm().TypesNamed("12TruncatedSeq");
    const std::vector<Address> fields = Fields();
    pacer_ = fields[Search(fields, 1, "Shenandoah's pacer", [&](const Address* field) {
      const std::vector<Address> words = Peek(*field, 3);
      return words[0] == jvm_.heap() && history.Include(words[2]);
    })];
  }
  unpace_(pacer_, pacers_epoch_(pacer_), (jvm_.reserved().size - used_bytes) / 2 / kWordBytes);
}

}  // namespace gcoffload::hotspot
