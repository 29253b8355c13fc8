// Finds the slots that point into a set of regions, in two launches. In the first each thread takes
// words of the marks, and puts long runs of slots aside in pieces. In the second, each piece gets a
// block.
#pragma once

#include "kernels/cuda/warp.cuh"

namespace gcoffload::cuda {

// One thread's sink for kernels/model/slot_search.h.
class SlotLane {
 public:
  __device__ explicit SlotLane(const SlotPass& pass) : pass_(pass) {}

  __device__ void SearchWord(const SpaceView& space, uint64_t word) {
    allowance_ = kSlotsInWord;
    for (uint64_t bits = space.marks[word]; bits != 0; bits &= bits - 1) {
      const uint64_t offset = (word * 64 + LowestBit(bits)) << space.granule_shift;
      if (offset >= space.extent) return;
      SearchObject(pass_.heap, pass_.query, space, space.base + offset, *this);
    }
  }

  __device__ void Slots(const SlotRange& range) {
    const uint64_t slots = range.count * (HighestBit(range.pattern | 1) + 1);
    if (slots > allowance_) return PutAside(range, slots);
    allowance_ -= slots;
    for (uint64_t i = 0; i < range.count; ++i) {
      SearchElement(pass_.heap, pass_.query, range, i, *this);
    }
  }

  __device__ void Add(VmAddress entry) {
    const Counter place = atomicAdd(&pass_.counts->found, Counter{1});
    if (place < pass_.found_capacity) pass_.found[place] = entry;
  }

 private:
  // Twice what the objects under one word can hold, at 8-byte granules and 4-byte slots.
  static constexpr uint64_t kSlotsInWord = 256;
  static constexpr uint64_t kPiece = 16384;  // elements

  __device__ void PutAside(const SlotRange& range, uint64_t slots) {
    const Counter pieces = (range.count + kPiece - 1) / kPiece;
    Counter place = atomicAdd(&pass_.counts->ranges, pieces);
    atomicAdd(&pass_.counts->slots_in_ranges, Counter{slots});
    if (place + pieces > pass_.range_capacity) return;
    for (uint64_t first = 0; first < range.count; first += kPiece) {
      const uint64_t left = range.count - first;
      pass_.ranges[place++] = range.Part(first, left < kPiece ? left : kPiece);
    }
  }

  const SlotPass& pass_;
  uint64_t allowance_ = 0;
};

__device__ inline void SlotBlock(const SlotPass& pass) {
  SlotLane lane(pass);
  for (uint64_t piece = blockIdx.x; piece < pass.ranges_to_search; piece += gridDim.x) {
    const SlotRange range = pass.ranges[piece];
    for (uint64_t i = threadIdx.x; i < range.count; i += kBlockThreads) {
      SearchElement(pass.heap, pass.query, range, i, lane);
    }
  }
  if (pass.ranges_to_search != 0) return;
  const uint64_t threads = uint64_t{gridDim.x} * kBlockThreads;
  for (uint32_t number = 0; number < pass.heap.space_count; ++number) {
    const SpaceView& space = pass.heap.spaces[number];
    const uint32_t word_shift = space.granule_shift + 6;
    for (uint64_t word = uint64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
         word << word_shift < space.extent; word += threads) {
      if (space.stretches[word << word_shift >> format::kChunkShift].end == 0) continue;
      lane.SearchWord(space, word);
    }
  }
}

}  // namespace gcoffload::cuda
