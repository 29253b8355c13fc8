// One worker's part of a census: the tally of kernels/model/census.h, in memory of its own.
#pragma once

#include <array>

#include "kernels/model/census.h"
#include "shm/page_vector.h"
#include "shm/sparse_array.h"

namespace gcoffload {

class CensusTally {
 public:
  // Begins a cycle, whose items go to `found`. False when out of memory.
  [[nodiscard]] bool Reset(const HeapView& heap, PageVector<format::Item>& found) {
    for (; !touched_.empty(); touched_.Pop()) bytes_[touched_.back()] = 0;
    heap_ = &heap;
    found_ = &found;
    failed_ = false;
    rows_seen_.Trim(0);
    first_region_ = {};
    if (heap.census.enabled == 0) return true;
    uint64_t regions = 0;
    for (uint32_t space = 0; space < heap.space_count; ++space) {
      first_region_[space] = regions;
      regions += (heap.spaces[space].extent >> heap.census.region_shift) + 1;
    }
    return bytes_.Reserve(regions) && rows_seen_.Resize(heap.row_count);
  }

  // Copied into a loop's registers.
  struct Counter {
    void Add(uint64_t offset, uint64_t size) const {
      uint64_t& sum = bytes[offset >> region_shift];
      if (sum == 0 && !tally->Touch(sum, size)) [[unlikely]]
        return;
      sum += size;
    }

    CensusTally* tally;
    uint64_t* bytes;  // of one space's regions
    uint32_t region_shift;
  };
  Counter CounterFor(uint32_t space) {
    return {this, bytes_.data() + first_region_[space], heap_->census.region_shift};
  }

  void Count(const SpaceView& space, uint64_t offset, uint64_t size) {
    CounterFor(static_cast<uint32_t>(&space - heap_->spaces)).Add(offset, size);
  }
  void SeeRow(uint32_t row) {
    if (std::exchange(rows_seen_[row], 1) == 0) Note(RowSeenItem(row));
  }
  [[gnu::noinline, gnu::cold]] void Note(const format::Item& item) {
    failed_ |= !found_->Push(item);
  }

  // Notes the regions' sums. False if memory has run out since Reset.
  [[nodiscard]] bool Flush() {
    for (; !touched_.empty(); touched_.Pop()) {
      const uint64_t region = touched_.back();
      const auto firsts = std::span(first_region_).first(heap_->space_count);
      const auto space = std::ranges::upper_bound(firsts, region) - firsts.begin() - 1;
      Note(LiveBytesItem(*heap_, heap_->spaces[space], region - firsts[space],
                         std::exchange(bytes_[region], 0)));
    }
    return !failed_;
  }

 private:
  [[gnu::noinline, gnu::cold]] bool Touch(const uint64_t& sum, uint64_t size) {
    failed_ |= size != 0 && !touched_.Push(&sum - bytes_.data());
    return !failed_;
  }

  const HeapView* heap_ = nullptr;
  PageVector<format::Item>* found_ = nullptr;
  std::array<uint64_t, format::kMaxSpaces> first_region_{};
  SparseArray<uint64_t> bytes_;
  PageVector<uint64_t> touched_;
  PageVector<uint8_t> rows_seen_;
  bool failed_ = false;
};

}  // namespace gcoffload
