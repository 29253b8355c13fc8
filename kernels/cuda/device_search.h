// The host's side of the slot kernel.
#pragma once

#include "kernels/cuda/model_copy.h"
#include "kernels/cycle/engine.h"

namespace gcoffload::cuda {

class DeviceSearch {
 public:
  DeviceSearch(DevicePool& pool, Link& link, const Tuning& tuning)
      : device_(pool.device), link_(link), found_capacity_(tuning.items_in_fetch), memory_(pool) {}

  // Once the heap and its marks are up.
  Status Find(const Job& job, const ModelCopy& model, const SlotQuery& query,
              PageVector<VmAddress>& found);
  void Evict() { memory_.Free(); }

 private:
  Status Launch(const SlotPass& pass, SlotPass::Counts& counts);

  Device& device_;
  Link& link_;
  // Each grows when a search has needed more.
  uint64_t found_capacity_;
  uint64_t range_capacity_ = found_capacity_ / 16;
  DeviceBuffer memory_;
};

}  // namespace gcoffload::cuda
