// What an operator can set of the CUDA engine, and see of it.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/cuda/tuning.h"

namespace gcoffload::cuda {

inline constexpr uint32_t kMaxBatch = 64;

// Who goes first when more closures are ready than one chain takes.
enum class Priority { kLeastServed, kSmallest, kOldest };

struct CudaOptions {
  std::vector<uint32_t> devices;  // CUDA's numbers for them; none stands for all
  uint64_t memory_budget = 0;     // of each device
  double memory_share = 0.9;      // of the device's memory, if the budget is 0
  uint32_t max_batch = 16;
  std::chrono::microseconds batch_delay{};  // an idle GPU waits this long for a full batch
  Priority priority = Priority::kLeastServed;
  Tuning tuning;
};

// None of these depends on how fast the hardware is.
struct MarkCounts {
  uint64_t sent_bytes = 0;
  uint64_t fetched_bytes = 0;
  uint64_t staged_bytes = 0;  // of both, those that a host thread had to copy
  uint64_t fast_objects = 0;  // by the kernel that marked them
  uint64_t general_objects = 0;
  uint64_t busy_lanes = 0;  // of `lanes`, summed over every step of every warp
  uint64_t lanes = 0;
  uint64_t rounds = 0;  // summed over jobs
  uint64_t stays = 0;

  static constexpr auto All() {
    using M = MarkCounts;
    return std::array{&M::sent_bytes,   &M::fetched_bytes,   &M::staged_bytes,
                      &M::fast_objects, &M::general_objects, &M::busy_lanes,
                      &M::lanes,        &M::rounds,          &M::stays};
  }
  void operator+=(const MarkCounts& more) {
    for (const auto count : All()) this->*count += more.*count;
  }
};

struct CudaStatus {
  std::string device_name;
  uint32_t device_number = 0;
  uint64_t memory_bytes = 0;
  uint64_t budget_bytes = 0;
  uint64_t used_bytes = 0;
  uint32_t tenants = 0;
  uint32_t resident_heaps = 0;
  uint64_t launches = 0;  // of the mark kernels
  uint64_t pins = 0;      // of heaps' chunks, so far
  MarkCounts counts;      // of the stays that have ended
  uint32_t staging_threads = 0;
  std::string staging_reason;  // empty if heaps are pinned
  std::string failure;         // empty unless a sticky error has happened
};

}  // namespace gcoffload::cuda
