// How a fast loop finds an address's window, and what it can assume of that window's kind. Find
// always gives a window, and Covers says whether the loop may use it for the address.
#pragma once

#include <cstring>

#include "kernels/cpu/windows.h"

namespace gcoffload {

// One space, whose window stays in registers. With holes, that window is the hull of the real ones.
template <format::SpaceKind kKind, bool kHoles>
struct OneSpaceLayout {
  explicit OneSpaceLayout(const Windows& windows)
      : hull(windows.hull()),
        end(hull.begin + hull.size - hull.base),
        parts(windows.chunk_parts()) {}
  const Window& Find(VmAddress /*address*/) const { return hull; }
  bool Covers(const Window& /*window*/, VmAddress address) const {
    if (!kHoles) return hull.Contains(address);
    const uint64_t offset = address - hull.base;
    return offset < end && parts[offset >> format::kChunkShift].Contains(offset);
  }
  static format::SpaceKind KindOf(const Window& /*window*/) { return kKind; }

  // Calls visit(index, lanes) for each vector of `addresses`, which are a whole number of them.
  // Returns whether it covers all, and all are aligned.
  template <typename Lanes, typename Visit>
  bool CoversAbreast(std::span<const VmAddress> addresses, Visit visit) const {
    constexpr size_t kLanes = sizeof(Lanes) / sizeof(VmAddress);
    Lanes outside{};  // in the sign
    Lanes low_bits{};
    for (size_t i = 0; i < addresses.size(); i += kLanes) {
      Lanes lanes;
      std::memcpy(&lanes, &addresses[i], sizeof lanes);
      outside |= (lanes - Raw(hull.begin)) | (Raw(hull.begin) + hull.size - 1 - lanes);
      low_bits |= lanes;
      visit(i, lanes);
    }
    const Lanes strays = outside >> 63 | (low_bits & hull.misaligned);
    uint64_t any = 0;
    for (size_t lane = 0; lane < kLanes; ++lane) any |= strays[lane];
    if (any != 0 || !kHoles) return any == 0;
#pragma GCC unroll 4
    for (const VmAddress address : addresses) {
      const uint64_t offset = address - hull.base;
      if (!parts[offset >> format::kChunkShift].Contains(offset)) return false;
    }
    return true;
  }

  static constexpr bool kOneSpace = true;
  static constexpr bool kOneTypedSpace = kKind == format::SpaceKind::kTyped;
  static constexpr bool kHasLeaves = kKind == format::SpaceKind::kBlocks;

  Window hull;
  uint64_t end;  // of the hull, in its space
  const ChunkPart* parts;
};

template <bool kAllTyped>
struct ZonesLayout : Windows::Finder {
  explicit ZonesLayout(const Windows& all) : Finder(all.finder()) {}
  static bool Covers(const Window& window, VmAddress address) { return window.Contains(address); }
  static format::SpaceKind KindOf(const Window& window) {
    return kAllTyped ? format::SpaceKind::kTyped : window.kind;
  }
  static constexpr bool kOneSpace = false;
  static constexpr bool kOneTypedSpace = false;
  static constexpr bool kHasLeaves = !kAllTyped;
};

// Objects are aligned, so a list of them can say this of each in its low bits.
inline constexpr uint64_t kLeaf = 1;  // it needs no scan
inline constexpr uint64_t kLost = 2;  // another claim came first

// Turns a reference into its object. False if the general marker must judge it: this needs to be
// right only about the common case.
template <typename Layout>
bool LocateInWindow(const Layout& layout, const Window& window, const BlockClassView* block_classes,
                    VmAddress& address, uint64_t& leaf) {
  if (!layout.Covers(window, address)) return false;
  leaf = 0;
  if (Layout::KindOf(window) == format::SpaceKind::kTyped) {
    return (Raw(address) & window.misaligned) == 0;
  }
  const uint64_t offset = address - window.base;
  uint64_t start = 0;
  if (Layout::KindOf(window) == format::SpaceKind::kBlocks) {
    const uint32_t code = window.block_codes[offset >> window.block_shift];
    if (code - 1 >= kIrregularBlock - 1) return false;
    const BlockClassView& block_class = block_classes[code];
    const uint64_t block_size = uint64_t{1} << window.block_shift;
    const uint64_t within = offset & (block_size - 1);
    const uint64_t first = (within * block_class.reciprocal >> 32) * block_class.regular_size;
    if (first + block_class.regular_size > block_size) return false;
    start = offset - (within - first);
    leaf = block_class.description.scan == format::Scan::kNothing ? kLeaf : 0;
  } else if (!FindBoundedObject(*window.space, offset, start)) {
    return false;
  }
  if (!IsValidDisplacement(*window.space, offset - start)) return false;
  address = window.base + start;
  return true;
}

// Entry n has every nth bit set.
inline constexpr auto kEveryNthBit = [] {
  std::array<uint64_t, 65> table{};
  for (uint32_t n = 1; n < table.size(); ++n) {
    for (uint32_t bit = 0; bit < 64; bit += n) table[n] |= uint64_t{1} << bit;
  }
  return table;
}();

// `object` has been located, and its word of the marks stands for the granules from `first` on.
// Returns the bits of that word whose exact address LocateInWindow would judge just as it did this.
template <typename Layout>
uint64_t StartsBeside(const Layout& layout, const Window& window,
                      const BlockClassView* block_classes, VmAddress object, VmAddress first) {
  const uint32_t shift = window.granule_shift;
  if (!layout.Covers(window, first) || !layout.Covers(window, first + (uint64_t{63} << shift)))
    return 0;
  if (Layout::KindOf(window) == format::SpaceKind::kTyped) return ~uint64_t{0};
  const uint64_t block = (object - window.base) >> window.block_shift;
  if (Layout::KindOf(window) == format::SpaceKind::kBounded) {
    return BoundsIn(*window.space, block).starts;
  }
  if (window.block_shift < shift + 6) return 0;
  const uint32_t size = block_classes[window.block_codes[block]].regular_size;
  const uint32_t step = size >> shift;
  const uint64_t room = window.base + ((block + 1) << window.block_shift) - first;
  return kEveryNthBit[std::min(step, 64U)]
             << static_cast<uint32_t>((object - first) >> shift) % step &
         LowBits(((room - size) >> shift) + 1);
}

}  // namespace gcoffload
