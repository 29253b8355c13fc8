#include "kernels/cpu/general_marker.h"

#include <bit>

#include "kernels/cpu/windows.h"

namespace gcoffload {
namespace {

// Elements. A shorter range is scanned on the spot, which costs less than queueing it.
constexpr uint64_t kLongRange = 16;

}  // namespace

SlotRange GeneralMarker::TakeRangePiece() {
  SlotRange range = state_.work.ranges.Pop();
  for (uint64_t half = 0; range.count > kRangePiece; range.count = half) {
    half = range.count / 2;
    if (!state_.work.ranges.Push(range.Part(half, range.count - half))) state_.out_of_memory = true;
  }
  return range;
}

void GeneralMarker::Scan(VmAddress object) { ScanObject(heap_, object, *this); }

void GeneralMarker::ScanOutsideWindows(VmAddress object) {
  const SpaceView& space = *FindSpace(heap_, object);
  if (heap_.census.enabled != 0) Count(space, object);
  state_.slow_objects.Add(SlowCauseOf(heap_, space), static_cast<uint32_t>(&space - heap_.spaces));
  Scan(object);
}

void GeneralMarker::ScanBlockClass(VmAddress object, uint32_t block_code) {
  const uint32_t number = block_code & ~kIrregularBlock;
  state_.slow_objects.Add(heap_.block_classes[number].slow_cause, number);
  Scan(object);
}

void GeneralMarker::ScanRow(VmAddress object, uint64_t key, int32_t key_offset, CachedRow& cached) {
  if (cached.row.key != key || cached.row.shape == RowShape::kNone) Cache(key, key_offset, cached);
  state_.slow_objects.Add(cached.row.slow_cause, cached.row.row);
  Scan(object);
}

// Leaves nothing to the object's scan, which reads the key again and may find another.
void GeneralMarker::Cache(uint64_t key, int32_t key_offset, CachedRow& cached) {
  cached = {.row = FindRow(heap_, key)};
  const RowEntry& entry = cached.row;
  if (entry.shape == RowShape::kNone) return;
  if (entry.shape == RowShape::kMask) {
    cached.few = FewSlots::OfTyped(entry.slot_mask, entry.mask_offset, heap_.encodings[0].width,
                                   std::min(key_offset, 0));
  }
  const format::Row& row = heap_.rows[entry.row];
  if (row.keep_alive != VmAddress::kNull) Follow(row.keep_alive, false);
  if (heap_.census.enabled == 0) return;
  state_.census.SeeRow(entry.row);
  if (IsNear(heap_.census.header_offset)) cached.size = SimpleSize::Of(row, key_offset);
  if (!cached.size.fits) cached.few = {};
}

void GeneralMarker::Scan(const format::Root& root) { ScanRoot(heap_, root, *this); }

void GeneralMarker::Scan(const SlotRange& range) {
  effort_ += range.count * std::max(std::popcount(range.pattern), 1);
  for (uint64_t i = 0; i < range.count; ++i) ScanElement(heap_, strong_, range, i, *this);
}

void GeneralMarker::Scan(const WeakSlot& slot) {
  const SlotRange range{.object = slot.object, .space = slot.space, .strength = slot.strength};
  ScanSlot(heap_, strong_, range, slot.object + int64_t{slot.offset}, *this);
}

void GeneralMarker::SettleWeak(size_t most) {
  for (; most != 0 && !state_.put_off.empty(); --most) Scan(state_.put_off.Pop());
}

void GeneralMarker::Count(const SpaceView& space, VmAddress object) {
  CountObject(heap_, space, object, state_.census);
}

void GeneralMarker::Follow(VmAddress address, bool conservative) {
  gcoffload::Follow(heap_, address, conservative, {}, *this);
}

void GeneralMarker::Slots(const SlotRange& range) {
  if (range.count < kLongRange) return Scan(range);
  if (!state_.work.ranges.Push(range)) state_.out_of_memory = true;
}

void GeneralMarker::Claim(const Target& target, Origin /*origin*/) {
  const MarkBit mark = MarkOf(*target.space, target.address);
  if (mark.IsSet()) return;
  state_.pass.Share();
  // Relaxed: the bit only picks the one worker that scans the object.
  if ((__atomic_fetch_or(mark.word, mark.bit, __ATOMIC_RELAXED) & mark.bit) != 0) return;
  ++state_.timing.objects;
  changes_.AddObject(static_cast<uint32_t>(target.space - heap_.spaces),
                     target.address - target.space->base);
  if (target.kind == TargetKind::kLeaf) {
    if (heap_.census.enabled != 0) Count(*target.space, target.address);
    return;
  }
  __builtin_prefetch(target.space->data + (target.address - target.space->base));
  if (!state_.work.objects.Push(target.address)) state_.out_of_memory = true;
}

void GeneralMarker::Fail(const Fault& fault, Origin /*origin*/) {
  if (!heap_.concurrent) {
    state_.fault = fault;
  } else if (IsWorthListing(heap_, fault.address)) {
    Note(UnreadableItem(fault.address));
  }
}

void GeneralMarker::Note(const format::Item& item) {
  if (item.kind == format::ItemKind::kReference || item.kind == format::ItemKind::kNearMiss) {
    VmAddress& recent =
        state_.recent_targets[HashKey(Raw(item.target), 0) % state_.recent_targets.size()];
    if (std::exchange(recent, item.target) == item.target) return;
  }
  if (!state_.found.Push(item)) state_.out_of_memory = true;
}

}  // namespace gcoffload
