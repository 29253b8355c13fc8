// The one thread that uses a device. Each turn of its loop runs the requests that have come in,
// then one chain for the closures that are ready and, while that runs, slices of other tenants'
// uploads. So tenants join, leave and are cancelled between chains, and nobody waits for a large
// heap. With nothing else to do it gives back what tenants no longer use, pins memory for later
// cycles, and then sleeps.
#pragma once

#include <thread>

#include "kernels/cuda/chain.h"
#include "kernels/cuda/request_queue.h"
#include "kernels/cuda/residence.h"
#include "kernels/cuda/sticky_error.h"

namespace gcoffload::cuda {

class Scheduler {
 public:
  Scheduler(std::unique_ptr<Device> device, const CudaOptions& options, StickyError& error);
  ~Scheduler();
  Status Start();

  // For tenants' threads.
  Residence& Add();
  void Prepare(Residence& residence, const Model& model, Writes writes);
  // These wait for the device's thread.
  Stay Mark(Residence& residence, Visit& visit);
  void Unpin(Residence& residence, Pins which);
  void Remove(Residence& residence);
  // This does so only if the upload that Prepare began may still be going on, and then returns
  // what it has sent since the last stay.
  Upload Release(Residence& residence, bool may_be_uploading);

  CudaStatus status() const;
  uint64_t budget() const { return pool_.budget; }
  uint32_t multiprocessors() const { return device_->info().multiprocessors; }

 private:
  void Await(const std::function<void()>& request);

  // When there will be something to do without a new request.
  Deadline TakeTurn();
  std::vector<Residence*> PickBatch(Deadline& wait_until);
  Residence* PickUploader() const;
  Status RunChain(std::span<Residence* const> batch);
  void UploadSlice(Residence& residence);
  bool PinOne();
  bool TidyIdle(Deadline& wait_until);
  bool EvictOne();

  void ShowProgress() const;
  void Conclude(Residence& residence, const Status& step);
  void Fail(const Status& why);
  void SeeOff(Residence& residence);
  void PublishStatus();

  const std::unique_ptr<Device> device_;
  const CudaOptions options_;
  StickyError& error_;
  DevicePool pool_;
  Link link_{*device_, options_.tuning};
  Chain chain_{pool_, options_.tuning};
  std::vector<std::unique_ptr<Residence>> residences_;  // the least recently used first
  bool has_failed_ = false;                             // and has turned its tenants away
  CudaStatus status_;
  bool stopping_ = false;

  RequestQueue requests_;
  mutable std::mutex published_mutex_;
  CudaStatus published_;
  std::thread thread_;
};

}  // namespace gcoffload::cuda
