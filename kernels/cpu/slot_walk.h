// Searches a chunk's marked objects for slots, in address order.
//
// Few slots are wanted, and reading every word of a chunk takes a fraction of the time that looking
// up every object's row does. So where rows allow it, the walk sieves the bytes, and looks only at
// the last marked object before each word that might be wanted.
#pragma once

#include "kernels/cycle/engine.h"

namespace gcoffload {

// By 16 of a word's bits: whether it might be a wanted reference.
class Sieve {
 public:
  // False when out of memory.
  [[nodiscard]] bool Build(const HeapView& heap, const SlotQuery& query);
  // Whether each object's slots are aligned words between it and the next.
  bool Suits(const SpaceView& space) const {
    return rows_suit_ && space.kind == format::SpaceKind::kTyped &&
           uint64_t{1} << space.granule_shift >= width_;
  }

  // Of the `count` slots at `first`.
  template <typename Slot>
  bool MayWantAny(const std::byte* first, size_t count) const;

 private:
  PageVector<uint8_t> entries_;
  uint32_t shift_ = 0;
  uint32_t width_ = 0;
  bool rows_suit_ = false;
};

// Appends to `found`.
Status SearchChunk(const Job& job, const SlotQuery& query, const Sieve& sieve,
                   const SpaceView& space, uint64_t chunk, PageVector<VmAddress>& found);

}  // namespace gcoffload
