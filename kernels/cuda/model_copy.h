// A tenant's compiled model on the device, and the digest of it that the fast kernel works from.
#pragma once

#include "kernels/cuda/link.h"
#include "kernels/model/model.h"

namespace gcoffload::cuda {

// Where a space's bytes and marks are on the device.
struct SpaceMemory {
  const std::byte* data;
  uint64_t* marks;
  Counter* changed_sheets;
};

class ModelCopy {
 public:
  ModelCopy(DevicePool& pool, Link& link, const Tuning& tuning)
      : link_(link), tuning_(tuning), types_(pool), tables_(pool) {}

  // At the start of a cycle. Types are sent only if they have changed.
  Status Send(const Model& model, std::span<const SpaceMemory> memory);
  // Fills in what a job's kernels need of the model.
  void Describe(JobState& job) const;

  const HeapView& view() const { return view_; }

  bool allocated() const { return tables_.size() != 0; }
  void Evict();

 private:
  Status SendTypes(const Model& model);
  void SendSpaceTables(const SpaceImage& image, const SpaceView& host, const SpaceView& remote);
  std::vector<FastSpace> Digest(const Model& model, std::span<const SpaceView> remote,
                                std::span<const SpaceMemory> memory);

  template <typename T>
  void SendArray(const T* remote, const T* host, uint64_t count) {
    link_.Send(const_cast<T*>(remote), host, count * sizeof(T));
  }

  Link& link_;
  const Tuning& tuning_;
  DeviceBuffer types_;
  uint64_t types_generation_ = 0;
  DeviceBuffer tables_;
  HeapView view_{};
  const FastSpace* fast_spaces_ = nullptr;
  FastKinds fast_kinds_ = kNoFastKind;
  bool ignores_outside_ = false;
};

}  // namespace gcoffload::cuda
