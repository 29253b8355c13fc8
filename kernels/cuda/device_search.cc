#include "kernels/cuda/device_search.h"

namespace gcoffload::cuda {
namespace {

// False if it had to grow.
bool Fit(uint64_t& capacity, uint64_t needed) {
  if (needed <= capacity) return true;
  capacity = needed + needed / 4;
  return false;
}

}  // namespace

Status DeviceSearch::Launch(const SlotPass& pass, SlotPass::Counts& counts) {
  link_.LaunchSearch(pass);
  link_.Fetch(&counts, pass.counts, sizeof counts);
  return link_.Finish();
}

Status DeviceSearch::Find(const Job& job, const ModelCopy& model, const SlotQuery& query,
                          PageVector<VmAddress>& found) {
  for (;;) {
    GCO_RETURN_IF_ERROR(job.control.Poll());
    SlotPass pass{.heap = model.view(),
                  .query = query,
                  .found_capacity = found_capacity_,
                  .range_capacity = range_capacity_,
                  .blocks = device_.info().resident_blocks[kGeneralKernel]};
    uint8_t* targets = nullptr;
    GCO_RETURN_IF_ERROR(memory_.Arrange([&](Layout& layout) {
      pass.counts = layout.Place<SlotPass::Counts>(1);
      pass.query.targets = targets = layout.Place<uint8_t>(query.regions + 1);
      pass.found = layout.Place<VmAddress>(found_capacity_);
      pass.ranges = layout.Place<SlotRange>(range_capacity_);
    }));
    memory_.Poison();
    SlotPass::Counts counts{};
    link_.Zero(pass.counts, sizeof counts);
    link_.Send(targets, query.targets, query.regions + 1);
    GCO_RETURN_IF_ERROR(Launch(pass, counts));
    // A launch cannot be cut short, so such a heap is for the CPU, which can.
    if (counts.slots_in_ranges > job.model.committed_bytes()) {
      return {Code::kResourceExhausted, "the marked objects overlap"};
    }
    if (!Fit(range_capacity_, counts.ranges)) continue;
    pass.ranges_to_search = counts.ranges;
    if (counts.ranges != 0) GCO_RETURN_IF_ERROR(Launch(pass, counts));
    if (counts.found > job.ledger.max_items()) return job.ledger.OverLimit();
    if (!Fit(found_capacity_, counts.found)) continue;

    if (!found.Resize(counts.found)) return OutOfMemory("slots");
    link_.Fetch(found.data(), pass.found, counts.found * sizeof(VmAddress));
    return link_.Finish();
  }
}

}  // namespace gcoffload::cuda
