// Passes over the marked objects in address order, for what marking itself need not pay for.
#pragma once

#include <span>

#include "kernels/cycle/job_control.h"
#include "kernels/model/locate.h"
#include "shm/status.h"

namespace gcoffload {

// Calls visit(address) for the marked objects between two offsets, until it returns false.
template <typename Visit>
bool ForEachMarked(const SpaceView& space, uint64_t begin, uint64_t end, Visit visit) {
  const uint64_t word_bytes = uint64_t{64} << space.granule_shift;
  end = std::min(end, space.extent);
  for (uint64_t offset = begin - begin % word_bytes; offset < end; offset += word_bytes) {
    if (space.stretches[offset >> format::kChunkShift].end == 0) {
      offset = RoundUp(offset + 1, format::kChunkSize) - word_bytes;
      continue;
    }
    for (uint64_t bits = *MarkOf(space, space.base + offset).word; bits != 0; bits &= bits - 1) {
      const uint64_t object = offset + (uint64_t{LowestBit(bits)} << space.granule_shift);
      if (object >= begin && object < end && !visit(space.base + object)) return false;
    }
  }
  return true;
}

// All that scanning the range reads.
inline AddressRange BytesOf(const HeapView& heap, const SlotRange& range) {
  const int64_t width = heap.encodings[range.encoding].width;
  const bool pairs = range.kind == format::RunKind::kEphemerons;
  const int64_t lowest = pairs ? std::min(range.value_offset, 0) : LowestBit(range.pattern) * width;
  const int64_t highest =
      pairs ? std::max(range.value_offset, 0) : HighestBit(range.pattern) * width;
  return {range.first + lowest, (range.count - 1) * range.stride + highest - lowest + width};
}

struct CensusRequest {
  AddressRange addresses;  // within one space
  uint32_t region_shift;
  uint64_t* live_bytes;          // may be null
  std::span<uint8_t> rows_seen;  // may be empty; otherwise has an entry for each row
};

// Several threads may take different addresses at once, and share the arrays.
Status TakeCensus(const HeapView& heap, const CensusRequest& request);

// Engines do not carry each reference's origin along, so this searches the marked objects for the
// slot that led to the fault, unless a row is to blame. Always kDataLoss.
Status ExplainFault(const HeapView& heap, const Fault& fault, const JobControl& control);

}  // namespace gcoffload
