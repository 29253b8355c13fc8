// A closure's queues on the device, for one stay. Nothing here changes the job, so after any
// failure the CPU can start from the frontier that the device was given.
#pragma once

#include "kernels/cuda/model_copy.h"
#include "kernels/cycle/engine.h"

namespace gcoffload::cuda {

// What a stay brings back, besides marks.
struct Haul {
  Frontier left;
  PageVector<format::Item> found;
  JobTally tally;
};

class DeviceJob {
 public:
  DeviceJob(DevicePool& pool, Link& link, const Tuning& tuning)
      : device_(pool.device), link_(link), tuning_(tuning), memory_(pool) {}

  Status Start(const Job& job, const ModelCopy& model);

  JobState* remote() const { return remote_; }
  // As of the last chain.
  const JobState& state() const { return state_; }
  // kResourceExhausted if a queue overflowed.
  Status TakeReport(const JobState& report, const Job& job, Haul& haul);
  Status FetchRest(const Job& job, Haul& haul);

  void Evict() { memory_.Free(); }

 private:
  void SetCapacities(const Job& job);
  template <typename Entry>
  void Fill(Queue<Entry>& queue, std::span<const Entry> entries);
  template <typename Entry>
  Status Fetch(const Queue<Entry>& queue, PageVector<Entry>& entries);

  Device& device_;
  Link& link_;
  const Tuning& tuning_;
  DeviceBuffer memory_;
  uint64_t growth_ = 1;  // of the queues, doubled by each overflow
  JobState state_{};
  JobState* remote_ = nullptr;
};

// The blocks of a launch: as many as the device runs at once, or as the tuning allows.
uint32_t GridOf(const DeviceInfo& device, const Tuning& tuning, uint32_t kernel);

}  // namespace gcoffload::cuda
