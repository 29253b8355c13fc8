// The slots of a type that has few, as most objects' do. They can be packed with no branch at all:
// by copying as many as there may be, and keeping as many as count.
#pragma once

#include <array>
#include <bit>

#include "kernels/model/scan.h"

namespace gcoffload {

// The tenant can change it at any moment, so the compiler must not load it again. A volatile load
// would do, but GCC spends an instruction more on its address.
template <typename Word>
uint64_t LoadOnce(const std::byte* at) {
  using Unaligned [[gnu::aligned(1), gnu::may_alias]] = Word;
  uint64_t word = *reinterpret_cast<const Unaligned*>(at);
  asm("" : "+r"(word));
  return word;
}

struct FewSlots {
  // A typed object's lie within this many bytes, which one vector holds. A block's object may end
  // too near a hole for that to be read, so it has four at most, anywhere.
  static constexpr int32_t kHeadBytes = 32;
  static constexpr uint32_t kFour = 4;

  // The bytes from `first_byte` on cost least to read.
  static FewSlots OfTyped(uint64_t mask, int32_t first, int32_t width, int32_t first_byte) {
    if (mask == 0) return Of(0, 0, width, first_byte);
    const int32_t lowest = first + static_cast<int32_t>(LowestBit(mask)) * width;
    const int32_t end = first + static_cast<int32_t>(HighestBit(mask) + 1) * width;
    if (end - lowest > kHeadBytes) return {};
    const int32_t lead = std::max(lowest - first_byte, 0) / width * width;
    const int32_t start = std::max(lowest - lead, end - kHeadBytes);
    return start + kHeadBytes <= kPlainReach ? Of(mask, first, width, start) : FewSlots{};
  }

  static FewSlots OfBlock(uint64_t mask, int32_t width) {
    return mask == 0 || std::popcount(mask) > int{kFour} ? FewSlots{} : Of(mask, 0, width, 0);
  }

  // Those from number `first` on.
  template <typename Slot>
  void CopyFour(const std::byte* object, Slot* to, uint32_t first = 0) const {
#pragma GCC unroll 4
    for (uint32_t i = first; i < first + kFour; ++i) {
      const size_t word = words[i * sizeof(Slot) / sizeof(uint32_t)];
      to[i] = static_cast<Slot>(LoadOnce<Slot>(object + start + word * sizeof(uint32_t)));
    }
  }

  std::array<uint8_t, kHeadBytes / sizeof(uint32_t)> words;  // the slots' own, counted from `start`
  int16_t start;
  uint16_t count;
  uint32_t fits;  // 0 if the type has more, or is not plain; the rest is then 0 too

 private:
  static FewSlots Of(uint64_t mask, int32_t first, int32_t width, int32_t start) {
    FewSlots few{.start = static_cast<int16_t>(start),
                 .count = static_cast<uint16_t>(std::popcount(mask)),
                 .fits = 1};
    for (uint8_t* word = few.words.data(); mask != 0; mask &= mask - 1) {
      const int32_t offset = first + static_cast<int32_t>(LowestBit(mask)) * width - start;
      for (int32_t byte = 0; byte < width; byte += 4) {
        *word++ = static_cast<uint8_t>((offset + byte) / 4);
      }
    }
    return few;
  }
};

}  // namespace gcoffload
