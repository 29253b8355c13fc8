#include "kernels/model/shapes.h"

#include <algorithm>
#include <array>

#include "kernels/model/bits.h"

namespace gcoffload {
namespace {

class RowShaper {
 public:
  explicit RowShaper(const HeapView& heap) : heap_(heap) {}

  RowEntry Shape(uint32_t number) {
    const format::Row& row = heap_.rows[number];
    RowEntry entry{.key = row.key, .row = number, .shape = RowShape::kMask};
    entry.slow_cause = Fit(row, entry);
    if (entry.slow_cause != SlowCause::kNone) entry.shape = RowShape::kGeneral;
    return entry;
  }

 private:
  int64_t width() const { return heap_.encodings[0].width; }

  SlowCause Fit(const format::Row& row, RowEntry& entry) {
    if (row.kind == format::RowKind::kDeferred) return SlowCause::kDeferredRow;
    if (row.kind == format::RowKind::kRedirect) return SlowCause::kRedirects;
    for (uint32_t i = 0; i < row.run_count; ++i) {
      const format::Run& run = heap_.runs[row.first_run + i];
      const bool is_weak = run.kind != format::RunKind::kSlots || run.strength != 0;
      if (is_weak && (entry.shape != RowShape::kMask || !IsShort(run))) return SlowCause::kWeakRun;
      if (run.encoding != 0) return SlowCause::kRunEncoding;
      if (heap_.encodings[0].weak_mask != 0) return SlowCause::kWeakTag;
      if (run.first.width != 0) return SlowCause::kVariableFirst;
      if (is_weak) {
        entry.shape = RowShape::kMaskAndWeakRun;
        entry.tail_run = row.first_run + i;
        continue;
      }
      if (run.count.width == 0 && AddSlots(run)) continue;
      if (!IsTail(run)) return SlowCause::kIrregularTail;
      if (entry.shape == RowShape::kMaskAndWeakRun) return SlowCause::kWeakRun;
      if (entry.shape == RowShape::kMaskAndTail) return SlowCause::kSecondTail;
      entry.shape = RowShape::kMaskAndTail;
      entry.tail_run = row.first_run + i;
    }
    return FitMask(entry) ? SlowCause::kNone : SlowCause::kScatteredSlots;
  }

  bool IsShort(const format::Run& run) const {
    const int64_t count = run.count.addend;
    return run.kind == format::RunKind::kSlots && run.pattern == 1 && run.first.addend == 0 &&
           run.count.width == 0 && count > 0 && count <= 4 && IsNear(run.offset) &&
           IsNear(run.offset + (count - 1) * run.stride);
  }

  bool IsTail(const format::Run& run) const {
    return run.first.addend == 0 && run.pattern == 1 && run.stride == width() &&
           IsNear(run.offset) && IsNear(run.count.offset);
  }

  // Adds all the slots of a run of constant length, or none.
  bool AddSlots(const format::Run& run) {
    const int64_t first = std::max<int64_t>(run.first.addend, 0);
    const int64_t end = run.count.addend;
    if (end > 64) return false;
    size_t count = slot_count_;
    for (int64_t element = first; element < end; ++element) {
      for (uint64_t bits = run.pattern; bits != 0; bits &= bits - 1) {
        if (count == slots_.size()) return false;
        slots_[count++] = run.offset + element * run.stride + LowestBit(bits) * width();
      }
    }
    slot_count_ = count;
    return true;
  }

  bool FitMask(RowEntry& entry) const {
    if (slot_count_ == 0) return true;
    const std::span slots(slots_.data(), slot_count_);
    const int64_t origin = *std::min_element(slots.begin(), slots.end());
    if (!IsNear(origin) || !IsNear(origin + 63 * width())) return false;
    entry.mask_offset = static_cast<int32_t>(origin);
    for (const int64_t slot : slots) {
      if ((slot - origin) % width() != 0 || (slot - origin) / width() >= 64) return false;
      entry.slot_mask |= uint64_t{1} << ((slot - origin) / width());
    }
    return true;
  }

  const HeapView& heap_;
  std::array<int64_t, 64> slots_;
  size_t slot_count_ = 0;
};

uint64_t SlotMaskOf(const format::BlockClass& description,
                    std::span<const format::Encoding> encodings) {
  const bool all = description.scan == format::Scan::kAll;
  if ((!all && description.scan != format::Scan::kBitmap) || description.encoding != 0 ||
      encodings[0].weak_mask != 0) {
    return 0;
  }
  const uint64_t bytes = description.scan_bytes == 0
                             ? description.object_size
                             : std::min(description.scan_bytes, description.object_size);
  const uint64_t slots = bytes / encodings[0].width;
  if (!all && description.period == 0) return description.bitmap & LowBits(slots);
  if (slots > 64) return 0;
  if (all) return LowBits(slots);
  uint64_t mask = 0;
  for (uint64_t at = 0; at < slots; at += description.period) {
    mask |= (description.bitmap & LowBits(description.period)) << at;
  }
  return mask & LowBits(slots);
}

SlowCause SlowCauseOf(const BlockClassView& block_class) {
  const format::BlockClass& description = block_class.description;
  if (description.scan == format::Scan::kNothing) return SlowCause::kNone;
  if (description.scan == format::Scan::kDeferred) return SlowCause::kDeferredClass;
  if (description.scan == format::Scan::kDescriptor) return SlowCause::kDescriptorClass;
  if (description.encoding != 0) return SlowCause::kClassEncoding;
  // A large object that is all slots becomes a range, and those are fast.
  const bool fast = description.scan == format::Scan::kAll || block_class.slot_mask != 0;
  return fast ? SlowCause::kNone : SlowCause::kLongBitmap;
}

}  // namespace

RowEntry ShapeRow(const HeapView& heap, uint32_t number) { return RowShaper(heap).Shape(number); }

BlockClassView ShapeBlockClass(const format::BlockClass& description,
                               std::span<const format::Encoding> encodings) {
  BlockClassView block_class{.description = description};
  if (const uint64_t size = description.object_size; size > 1 && size <= 65536) {
    block_class.reciprocal = static_cast<uint32_t>(DivideRoundingUp(uint64_t{1} << 32, size));
    block_class.regular_size = static_cast<uint32_t>(size);
    block_class.slot_mask = SlotMaskOf(description, encodings);
  }
  block_class.slow_cause = SlowCauseOf(block_class);
  return block_class;
}

}  // namespace gcoffload
