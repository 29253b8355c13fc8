// One tenant on one device, as the device's thread sees it: the copy of its heap, and its *stay*,
// the stretch of a closure from joining the device to leaving it.
//
// A step that fails returns why, and the scheduler turns the tenant away for the rest of its cycle.
#pragma once

#include <future>

#include "kernels/cuda/device_census.h"
#include "kernels/cuda/device_job.h"
#include "kernels/cuda/device_search.h"
#include "kernels/cuda/heap_copy.h"

namespace gcoffload::cuda {

// What has gone up of a heap's own bytes.
struct Upload {
  uint64_t bytes = 0;
  uint64_t staged_bytes = 0;
  Clock::duration time{};
  Clock::duration cpu_time{};
  bool pinning_unfinished = false;  // so a later upload will be faster
};

// How a stay ended, and what it measured. An upload that Prepare began counts towards the first.
struct Stay {
  Status status;   // the job's; if it is not ok, the closure has failed
  Status refusal;  // if not ok, the job is as it was, and is for the CPU to do
  MarkCounts counts;
  Upload upload;
  Clock::duration upload_wait{};
  Clock::duration mark_time{};
  Clock::duration download_time{};
};

// What a tenant's thread hands over for a stay, and leaves alone until it has ended.
struct Visit {
  Job& job;
  Writes writes;
  const SheetSet& unsent_marks;
  Haul& haul;
  // If given, the stay searches for slots and marks nothing.
  const SlotQuery* query = nullptr;
  PageVector<VmAddress>* slots = nullptr;
  Clock::time_point joined = Clock::now();
  std::promise<Stay> ended;
};

class Residence {
 public:
  Residence(DevicePool& pool, Link& link, const Tuning& tuning)
      : link_(link),
        heap_(pool, link, tuning),
        work_(pool, link, tuning),
        census_(pool, link, tuning),
        search_(pool, link, tuning) {}

  Status BeginCycle(const Model& model, const Writes& writes);
  // Returns what has been uploaded since the last stay.
  Upload EndCycle(Deadline unpin_at);
  bool in_cycle() const { return in_cycle_; }
  // Ends any stay, and all use of the device until the next cycle.
  void TurnAway(const Status& why);

  bool uploading() const { return in_cycle_ && refusal_.ok() && !heap_.complete(); }
  Status UploadSlice();
  Clock::time_point last_upload() const { return last_upload_; }

  Status Join(Visit& visit);
  // Null but during a stay.
  const Visit* visit() const { return visit_; }
  const DeviceJob& work() const { return work_; }
  // After each chain. If the job has no more to do here, it leaves with its results.
  Status TakeReport(const JobState& report, Clock::duration time);
  // In place of chains, for a visit that has a query.
  Status Search();
  void Leave(const Status& status);
  // A stay that has ended, until SeeOff wakes its tenant's thread.
  const Stay* ended_stay() const { return leaving_ != nullptr ? &stay_ : nullptr; }
  void SeeOff();

  HeapCopy& heap() { return heap_; }
  void RetirePins(Pins which);
  // A few steps, as each waits for the device. False if there was nothing to do.
  bool TidySome();
  // When its pins are to go, unless a cycle comes first.
  Deadline unpin_at() const { return in_cycle_ ? Deadline::max() : unpin_at_; }
  void Evict();

 private:
  Status FinishTransfers();
  Status FetchResults();

  Link& link_;
  HeapCopy heap_;
  DeviceJob work_;
  DeviceCensus census_;
  DeviceSearch search_;
  bool in_cycle_ = false;
  Deadline unpin_at_ = Deadline::max();
  Status refusal_;
  Clock::time_point last_upload_;
  Visit* visit_ = nullptr;
  Visit* leaving_ = nullptr;
  Stay stay_;
};

}  // namespace gcoffload::cuda
