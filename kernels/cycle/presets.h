// Marks that a VM sets by the range.
#pragma once

#include "kernels/cycle/sheet_set.h"
#include "kernels/model/bits.h"

namespace gcoffload {

// Bits [first, end) of a bitmap.
inline void FillBits(uint64_t* words, uint64_t first, uint64_t end, bool value) {
  for (; first < end; first = RoundUp(first + 1, 64)) {
    const uint64_t mask = LowBits(end - first) << first % 64;
    words[first / 64] = value ? words[first / 64] | mask : words[first / 64] & ~mask;
  }
}

// Marks each granule of the space's committed chunks that starts in the range, which may be any.
// Calls changed(ChunkSheets) after each chunk, until that fails.
template <typename Changed>
Status PresetRange(uint32_t space, const SpaceImage& image, AddressRange range, Changed changed) {
  const uint32_t shift = image.space.granule_shift;
  const uint64_t extent = std::min(image.chunks.size() * format::kChunkSize, image.space.size);
  const uint64_t offset = range.begin - image.space.base;
  if (offset >= extent) return {};
  const uint64_t end = RoundUp(offset + std::min(range.size, extent - offset), 1U << shift);
  for (uint64_t from = RoundUp(offset, 1U << shift), to = 0; from < end; from = to) {
    const auto chunk = static_cast<uint32_t>(from >> format::kChunkShift);
    to = std::min(RoundUp(from + 1, format::kChunkSize), end);
    if (image.chunks[chunk].committed == 0) continue;
    FillBits(image.marks, from >> shift, to >> shift, true);
    GCO_RETURN_IF_ERROR(changed({space, chunk, 2 * SheetBit(to - 1) - SheetBit(from)}));
  }
  return {};
}

}  // namespace gcoffload
