// The rows that one worker has met in this cycle, by key: one multiplication and one cache line
// away, and shared with nobody. A row that is here has had its keep-alive reference followed and is
// known to the census, so the fast loop need do neither.
#pragma once

#include <bit>

#include "kernels/cpu/few_slots.h"
#include "kernels/model/locate.h"
#include "shm/page_vector.h"

namespace gcoffload {

// A row's size rule, if that reads nothing or four whole bytes near the object.
struct SimpleSize {
  // `spare` is an offset that costs nothing to read.
  static SimpleSize Of(const format::Row& row, int32_t spare) {
    const format::Field& count = row.size_count;
    if (count.width == 0) {
      const uint64_t size = SizeOf(row, count.addend);
      if (size > UINT32_MAX) return {};
      return {.base = static_cast<uint32_t>(size),
              .count_at = static_cast<int16_t>(spare),
              .fits = true};
    }
    const uint32_t slack = std::max(row.size_alignment, 1U) - 1;
    const bool whole = count.width == 4 && count.shift == 0 && count.addend == 0 &&
                       (count.mask == 0 || count.mask == UINT32_MAX);
    if (!whole || !IsNear(count.offset) || row.size_base > UINT32_MAX - slack) return {};
    return {row.size_base + slack, row.size_scale, slack, static_cast<int16_t>(count.offset), true};
  }

  uint64_t Read(const std::byte* object) const {
    return (base + LoadOnce<uint32_t>(object + count_at) * scale) & ~uint64_t{slack};
  }

  uint32_t base;
  uint32_t scale;
  uint32_t slack;
  int16_t count_at;
  bool fits;
};

// It is a key's only if its row has that key and a shape.
struct alignas(64) CachedRow {
  RowEntry row;
  FewSlots few;
  SimpleSize size;  // with a census, `few` does not fit unless this does
};

class RowCache {
 public:
  // Empties it. False when out of memory.
  [[nodiscard]] bool Reset(uint32_t rows) {
    entries_.Clear();
    return entries_.Resize(std::bit_ceil(std::clamp<size_t>(8 * size_t{rows}, 64, kMostEntries)));
  }

  // Copied into a loop's registers.
  struct Finder {
    CachedRow& PlaceOf(uint64_t key) const {
      // In 32 bits, as the factor then takes no register.
      constexpr int kShift = 32 - std::countr_zero(kMostEntries * sizeof(CachedRow));
      const uint32_t hash = static_cast<uint32_t>(key) * 0x9e3779b1;
      return *reinterpret_cast<CachedRow*>(entries + (hash >> kShift & places));
    }

    std::byte* entries;
    uint64_t places;  // the bits of an entry's offset
  };
  Finder finder() {
    return {reinterpret_cast<std::byte*>(entries_.data()),
            (entries_.size() - 1) * sizeof(CachedRow)};
  }

 private:
  static constexpr size_t kMostEntries = 4096;

  PageVector<CachedRow> entries_;
};

}  // namespace gcoffload
