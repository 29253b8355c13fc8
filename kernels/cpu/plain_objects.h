// Finds the slots of the objects that the fast loop can scan, and passes the others on.
#pragma once

#include "kernels/cpu/general_marker.h"
#include "kernels/cpu/layouts.h"

namespace gcoffload {

// Where an object's slots are, in bytes from its address.
struct PlainSlots {
  int64_t first;
  uint64_t mask;
  bool has_tail;
  int64_t tail;  // consecutive slots
  uint64_t tail_count;
  const format::Run* weak_run;  // for PutOffWeak, or null
};

// Copied into a loop's registers. Each `object` lies in its `window`.
template <typename Layout, typename Slot>
class PlainObjects {
 public:
  PlainObjects(const Windows& windows, GeneralMarker& general)
      : rows_(general.state().rows.finder()),
        class_slots_(windows.class_slots()),
        block_classes_(general.heap().block_classes),
        general_(general),
        census_(general.heap().census),
        hull_counter_(general.state().census.CounterFor(windows.hull().space_number)) {}

  const BlockClassView* block_classes() const { return block_classes_; }

  // Objects of one window with the same type have the same mask.
  uint64_t TypeOf(const Window& window, VmAddress object) const {
    if (Layout::KindOf(window) == format::SpaceKind::kTyped) {
      return window.key.Read(window.BytesOf(object));
    }
    return window.block_codes[(object - window.base) >> window.block_shift];
  }

  FewSlots FewSlotsOf(const Window& window, uint64_t type) const {
    if (Layout::KindOf(window) == format::SpaceKind::kTyped) {
      const CachedRow& cached = rows_.PlaceOf(type);
      return cached.row.key == type ? cached.few : FewSlots{};
    }
    const bool regular =
        Layout::KindOf(window) == format::SpaceKind::kBlocks && type < kIrregularBlock;
    return regular ? class_slots_[type] : FewSlots{};
  }

  template <typename Filter>
  static void Pack(const Window& window, VmAddress object, const FewSlots& few, Slot*& end) {
    const size_t count = few.count;
    Layout::KindOf(window) == format::SpaceKind::kTyped
        ? Filter::CopyHead(window.BytesOf(object), few, end)
        : few.CopyFour(window.BytesOf(object), end);
    end += count;
  }

  // Packs its slots, and counts it, if they are few. Returns 1 if they were, else 0.
  template <typename Filter, bool kCounting>
  uint32_t PackFew(const Window& window, VmAddress object, Slot*& end) const {
    const uint64_t type = TypeOf(window, object);
    if (Layout::KindOf(window) == format::SpaceKind::kTyped) {
      const CachedRow& cached = rows_.PlaceOf(type);
      if (cached.row.key != type) [[unlikely]]
        return 0;
      const uint32_t fits = cached.few.fits;
      Pack<Filter>(window, object, cached.few, end);
      if (kCounting) CountTyped(window, object, cached, fits);
      return fits;
    }
    if (Layout::KindOf(window) != format::SpaceKind::kBlocks || type >= kIrregularBlock) return 0;
    const FewSlots& few = class_slots_[type];
    Pack<Filter>(window, object, few, end);
    if (kCounting && few.fits != 0) Count(window, object, type);
    return few.fits;
  }

  // The census's sum for each object of the one space.
  template <typename Lanes>
  void FindSums(const Window& hull, const Lanes& objects, uint64_t** sums) const {
    const Lanes places =
        ((objects - Raw(hull.base)) >> hull_counter_.region_shift) * sizeof **sums +
        reinterpret_cast<uintptr_t>(hull_counter_.bytes);
    std::memcpy(sums, &places, sizeof places);
  }

  // PackFew, counting, for a typed object whose sum is known. It leaves all that would take a call
  // to ScanOthers, so that a loop of it has every register.
  template <typename Filter>
  uint64_t PackAndAdd(const Window& window, VmAddress object, uint64_t& sum, Slot*& end) const {
    const std::byte* const bytes = window.BytesOf(object);
    const uint64_t key = window.key.Read(bytes);
    const CachedRow& cached = rows_.PlaceOf(key);
    if (cached.row.key != key || sum == 0 || IsMatch(bytes)) [[unlikely]]
      return 0;
    const uint64_t fits = cached.few.fits;
    sum += cached.size.Read(bytes) * fits;
    Pack<Filter>(window, object, cached.few, end);
    return fits;
  }

  // False if the object is for ScanInGeneral.
  bool Describe(const Window& window, VmAddress object, uint64_t type, PlainSlots& slots) const {
    if (Layout::KindOf(window) == format::SpaceKind::kTyped) {
      return DescribeTyped(window, object, type, slots);
    }
    if (Layout::KindOf(window) == format::SpaceKind::kBlocks) {
      slots = {0, type < kIrregularBlock ? block_classes_[type].slot_mask : 0};
      return slots.mask != 0;
    }
    const uint64_t count = BoundedObjectSize(*window.space, object - window.base) / sizeof(Slot);
    slots = {.has_tail = true, .tail_count = count};
    return true;
  }

  void ScanInGeneral(const Window& window, VmAddress object, uint64_t type) const {
    if (Layout::KindOf(window) == format::SpaceKind::kTyped) {
      general_.ScanRow(object, type, window.key.offset, rows_.PlaceOf(type));
    } else {
      general_.ScanBlockClass(object, static_cast<uint32_t>(type));
    }
  }

  void PutOffWeak(const Window& window, VmAddress object, const format::Run& run) const {
    for (int64_t i = 0; i < run.count.addend; ++i) {
      const int64_t offset = run.offset + i * run.stride;
      if (!IsReference(general_.heap().encodings[0],
                       LoadOnce<Slot>(window.BytesOf(object) + offset))) {
        continue;
      }
      general_.PutOff({object, static_cast<int32_t>(offset), run.strength, window.space_number});
    }
  }

  // For the census.
  void Count(const Window& window, VmAddress object, uint64_t type) const {
    if (Layout::KindOf(window) == format::SpaceKind::kBlocks && type < kIrregularBlock) {
      return CounterFor(window).Add(object - window.base, block_classes_[type].regular_size);
    }
    const CachedRow& cached = rows_.PlaceOf(type);
    if (Layout::KindOf(window) != format::SpaceKind::kTyped || cached.row.key != type ||
        !cached.size.fits) {
      return general_.Count(*window.space, object);
    }
    CountTyped(window, object, cached, 1);
  }

 private:
  CensusTally::Counter CounterFor(const Window& window) const {
    return Layout::kOneSpace ? hull_counter_
                             : general_.state().census.CounterFor(window.space_number);
  }

  // Once or not at all, as `times` says, and with no branch on that.
  void CountTyped(const Window& window, VmAddress object, const CachedRow& cached,
                  uint64_t times) const {
    const std::byte* const bytes = window.BytesOf(object);
    CounterFor(window).Add(object - window.base, cached.size.Read(bytes) * times);
    if (IsMatch(bytes)) [[unlikely]] {
      if (times == 0) return;
      general_.state().census.Note({.object = object, .kind = format::ItemKind::kMatch});
    }
  }

  bool IsMatch(const std::byte* object) const {
    return __builtin_expect(matches_headers_, false) &&
           HeaderMatches(census_, LoadOnce<uint64_t>(object + near_header_));
  }

  bool DescribeTyped(const Window& window, VmAddress object, uint64_t key,
                     PlainSlots& slots) const {
    const RowEntry& entry = rows_.PlaceOf(key).row;
    if (entry.key != key) return false;
    slots = {entry.mask_offset, entry.slot_mask};
    if (entry.shape == RowShape::kMask) return true;
    if (entry.shape == RowShape::kMaskAndWeakRun) {
      slots.weak_run = &general_.heap().runs[entry.tail_run];
      return true;
    }
    if (entry.shape != RowShape::kMaskAndTail) return false;
    const format::Run& run = general_.heap().runs[entry.tail_run];
    slots.has_tail = true;
    slots.tail = run.offset;
    slots.tail_count = NearField(run.count).Read(window.BytesOf(object));
    const uint64_t offset = object - window.base;
    const uint64_t room = CommittedAround(*window.space, offset).end - offset - run.offset;
    return slots.tail_count <= room / sizeof(Slot);
  }

  const RowCache::Finder rows_;
  const FewSlots* const class_slots_;
  const BlockClassView* const block_classes_;
  GeneralMarker& general_;
  const format::Census census_;
  const CensusTally::Counter hull_counter_;
  const bool matches_headers_ = (census_.header_mask | census_.usual_header) != 0;
  const int64_t near_header_ = IsNear(census_.header_offset) ? census_.header_offset : 0;
};

}  // namespace gcoffload
