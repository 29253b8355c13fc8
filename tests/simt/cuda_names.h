// CUDA's names for a kernel that the host compiler builds. Warp functions take whole warps only.
#pragma once

#include <cstdint>

#include "shm/deadline.h"
#include "tests/simt/emulator.h"

#define __device__
#define threadIdx (::gcoffload::simt::ThreadIndex())
#define blockIdx (::gcoffload::simt::BlockIndex())
#define gridDim (::gcoffload::simt::GridSize())

// The emulator's own doings are no accesses of the kernel's.
#define GCO_INTRINSIC __attribute__((noinline, no_sanitize("thread"))) inline

namespace gcoffload {

GCO_INTRINSIC void __syncthreads(int line = __builtin_LINE()) { simt::MeetBlock(line); }
GCO_INTRINSIC void __syncwarp(int line = __builtin_LINE()) { simt::MeetWarp(0, line); }

GCO_INTRINSIC uint32_t __ballot_sync(uint32_t /*all*/, bool vote, int line = __builtin_LINE()) {
  const uint64_t* const votes = simt::MeetWarp(vote ? 1 : 0, line);
  uint32_t ballot = 0;
  for (uint32_t lane = 0; lane < 32; ++lane) ballot |= static_cast<uint32_t>(votes[lane]) << lane;
  return ballot;
}

GCO_INTRINSIC uint64_t __shfl_sync(uint32_t /*all*/, uint64_t value, uint32_t lane,
                                   int line = __builtin_LINE()) {
  return simt::MeetWarp(value, line)[lane];
}

inline int __popc(uint32_t bits) { return __builtin_popcount(bits); }

inline uint32_t __umulhi(uint32_t a, uint32_t b) {
  return static_cast<uint32_t>(uint64_t{a} * b >> 32);
}

template <typename T>
inline T __ldcg(const T* word) {
  return *word;
}

#define GCO_ATOMIC(name, result)              \
  template <typename T>                       \
  GCO_INTRINSIC T name(T* word, T value) {    \
    simt::Access(word, sizeof(T), sizeof(T)); \
    const T before = *word;                   \
    *word = (result);                         \
    return before;                            \
  }

GCO_ATOMIC(atomicAdd, before + value)
GCO_ATOMIC(atomicOr, before | value)
GCO_ATOMIC(atomicMax, before > value ? before : value)
GCO_ATOMIC(atomicExch, value)

inline uint32_t MultiprocessorId() { return blockIdx.x % simt::kMultiprocessors; }
GCO_INTRINSIC uint64_t DeviceNanoseconds() { return Nanoseconds(Clock::now().time_since_epoch()); }

}  // namespace gcoffload
