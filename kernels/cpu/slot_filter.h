// Packs slots of encoding 0 together, and then keeps the references among them. Packing first keeps
// every lane of a vector busy, however small the objects are. vector_filters.h has the same for
// processors with vectors.
#pragma once

#include <span>

#include "kernels/cpu/few_slots.h"

namespace gcoffload {

struct SlotFilter {
  format::Encoding encoding;
  // Of the addresses that mean anything: conservative words outside are dropped.
  VmAddress hull_begin;
  uint64_t hull_last;  // its size less 1
};

// Entries that a filter may read or write past those that count.
inline constexpr size_t kFilterSlack = 16;

struct ScalarFilter {
  using Addresses [[gnu::vector_size(16)]] = uint64_t;
  static void Reverse(Addresses& lanes) { lanes = __builtin_shufflevector(lanes, lanes, 1, 0); }

  // Runs a stage of the loop as a function of its own, with all that it calls inlined and compiled
  // for this filter's processor.
  template <typename Stage>
  [[gnu::flatten, gnu::noinline]] static auto Run(const Stage& stage) {
    return stage();
  }

  template <typename Slot>
  static void Pack(const std::byte* slots, uint64_t mask, Slot*& end) {
    for (; mask != 0; mask &= mask - 1) {
      *end++ = static_cast<Slot>(LoadOnce<Slot>(slots + LowestBit(mask) * sizeof(Slot)));
    }
  }

  // Of a typed object. It writes FewSlots::kHeadBytes at most.
  template <typename Slot>
  static void CopyHead(const std::byte* object, const FewSlots& few, Slot* to) {
    few.CopyFour(object, to);
    if (sizeof(Slot) == 4 && few.count > FewSlots::kFour) few.CopyFour(object, to, FewSlots::kFour);
  }

  template <typename Slot>
  static VmAddress* Sift(const SlotFilter filter, std::span<Slot> packed, VmAddress* out) {
    const format::Encoding& encoding = filter.encoding;
    if (encoding.tag_mask == 0 && encoding.tag_value == 0 && filter.hull_last == ~uint64_t{0}) {
      for (const uint64_t raw : packed) {
        *out = Decode(encoding, raw);
        out += (raw & encoding.mask) != 0;
      }
      return out;
    }
    for (const uint64_t raw : packed) {
      const VmAddress address = Decode(encoding, raw);
      *out = address;
      out += ((raw & encoding.tag_mask) == encoding.tag_value) & ((raw & encoding.mask) != 0) &
             (address - filter.hull_begin <= filter.hull_last);
    }
    return out;
  }
};

}  // namespace gcoffload
