#include "kernels/cpu/windows.h"

#include <numeric>

namespace gcoffload {
namespace {

Window WindowOver(const HeapView& heap, const SpaceView& space, Bounds bounds) {
  const bool typed = space.kind == format::SpaceKind::kTyped;
  if (typed) bounds = {bounds.begin + kPlainReach, bounds.end - kPlainReach};
  if (!typed) bounds.end = std::min(bounds.end, space.block_count << space.block_shift);
  if (!typed && bounds.end > bounds.begin) bounds.end -= 8;
  return {.begin = space.base + bounds.begin,
          .size = std::max(bounds.end, bounds.begin) - bounds.begin,
          .data_less_base = reinterpret_cast<uintptr_t>(space.data) - Raw(space.base),
          .mark_bits_less_base = 8 * reinterpret_cast<uintptr_t>(space.marks) -
                                 (Raw(space.base) >> space.granule_shift),
          .key = typed ? NearField(space.key) : NearField(),
          .misaligned = static_cast<uint16_t>(LowBits(space.granule_shift)),
          .first_byte = static_cast<int16_t>(typed ? std::min(space.key.offset, 0) : 0),
          .space_number = static_cast<uint8_t>(&space - heap.spaces),
          .granule_shift = space.granule_shift,
          .block_shift = space.block_shift,
          .kind = space.kind,
          .base = space.base,
          .block_codes = space.block_codes,
          .space = &space};
}

}  // namespace

SlowCause SlowCauseOf(const HeapView& heap, const SpaceView& space) {
  if (heap.encoding_count == 0) return SlowCause::kNone;
  if (heap.encodings[0].weak_mask != 0) return SlowCause::kWeakTag;
  if (space.kind != format::SpaceKind::kTyped) return SlowCause::kNone;
  if (heap.has_redirects) return SlowCause::kRedirects;
  if (IsConservative(heap.encodings[0])) return SlowCause::kConservative;
  return IsNear(space.key.offset) ? SlowCause::kNone : SlowCause::kFarKey;
}

bool Windows::Build(const Model& model) {
  ClearTable();
  windows_.Clear();
  bool ok = windows_.Push({});
  const HeapView& heap = model.view();
  std::array<uint32_t, format::kMaxSpaces> numbers{};
  const std::span by_address(numbers.data(), heap.encoding_count != 0 ? heap.space_count : 0);
  std::iota(by_address.begin(), by_address.end(), 0);
  std::ranges::sort(by_address, {}, [&](uint32_t i) { return heap.spaces[i].base; });
  for (const uint32_t i : by_address) {
    const SpaceView& space = heap.spaces[i];
    if (SlowCauseOf(heap, space) != SlowCause::kNone) continue;
    ForEachStretch(model.spaces()[i].chunks, [&](uint64_t first, uint64_t) {
      const Window window =
          WindowOver(heap, space, CommittedAround(space, first * format::kChunkSize));
      if (window.size != 0) ok &= windows_.Push(window);
    });
  }
  class_slots_.Clear();
  for (const BlockClassView& block_class : std::span(heap.block_classes, heap.block_class_count)) {
    const uint64_t mask = block_class.slot_mask;
    ok &= class_slots_.Push(FewSlots::OfBlock(mask, heap.encodings[0].width));
  }
  all_typed_ =
      std::ranges::count(all(), format::SpaceKind::kTyped, &Window::kind) == std::ssize(all());
  return ok && FillTable() && FindHull();
}

bool Windows::FindHull() {
  // Chunks. Filling in this many costs what marking a few hundred objects does.
  constexpr uint64_t kMostForWindow = 4096;
  hull_ = {};
  if (all().empty() || all().front().space != all().back().space) return true;
  const VmAddress base = all().front().base;
  const VmAddress end = all().back().begin + all().back().size;
  const uint64_t chunks = DivideRoundingUp(end - base, format::kChunkSize);
  if (all().size() > 1) {
    if (chunks > kMostForWindow * all().size()) return true;
    chunk_parts_.Clear();
    if (!chunk_parts_.Resize(chunks)) return false;
    for (const Window& window : all()) {
      for (uint64_t at = window.begin - base, stop = at + window.size; at < stop;) {
        const uint64_t size = std::min(stop - at, format::kChunkSize - at % format::kChunkSize);
        chunk_parts_[at >> format::kChunkShift] = {static_cast<uint32_t>(at),
                                                   static_cast<uint32_t>(size)};
        at += size;
      }
    }
  }
  hull_ = all().front();
  hull_.size = end - hull_.begin;
  return true;
}

template <typename Visit>
void Windows::ForEachZone(Visit visit) {
  for (uint32_t number = 1; number < windows_.size(); ++number) {
    const Window& window = windows_[number];
    const uint64_t last = (Raw(window.begin) + window.size - 1) >> kZoneShift;
    for (uint64_t zone = Raw(window.begin) >> kZoneShift; zone <= last; ++zone) {
      visit(number, VmAddress{zone << kZoneShift});
    }
  }
}

void Windows::ClearTable() {
  if (std::exchange(filled_, false)) {
    ForEachZone(
        [&](uint32_t, VmAddress zone) { zones_[EntryOf(zone, leaves_[LeafOf(zone)])] = 0; });
  }
  leaves_.Clear();
}

// Leaves overlap, so that the entries in use lie together on few pages. A zone outside its leaf's
// windows may then lead to any window, which does not contain it.
bool Windows::FillTable() {
  if (!leaves_.Resize(kLeaves)) return false;
  uint64_t end = kZonesInLeaf;
  ForEachZone([&](uint32_t, VmAddress zone) {
    uint32_t& leaf = leaves_[LeafOf(zone)];
    if (leaf == 0) leaf = static_cast<uint32_t>(end - EntryOf(zone, 0));
    end = EntryOf(zone, leaf) + 1;
  });
  if (!zones_.Reserve(end + kZonesInLeaf)) return false;
  ForEachZone([&](uint32_t number, VmAddress zone) {
    const auto share = [&](const Window& window) -> int64_t {
      return std::min(Raw(window.begin) + window.size, Raw(zone) + format::kChunkSize) -
             std::max(Raw(window.begin), Raw(zone));
    };
    uint32_t& entry = zones_[EntryOf(zone, leaves_[LeafOf(zone)])];
    if (entry == 0 || share(windows_[number]) > share(windows_[entry])) entry = number;
  });
  filled_ = true;
  return true;
}

}  // namespace gcoffload
