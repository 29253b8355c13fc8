// One tenant on one device, as the tenant's own thread sees it. What can be done without the device
// is done here, so that the device's thread, which all its tenants share, waits for none of them.
#pragma once

#include "kernels/cuda/scheduler.h"

namespace gcoffload::cuda {

class DeviceTracer {
 public:
  explicit DeviceTracer(Scheduler& scheduler)
      : scheduler_(scheduler), residence_(scheduler.Add()) {}
  DeviceTracer(const DeviceTracer&) = delete;
  DeviceTracer& operator=(const DeviceTracer&) = delete;
  ~DeviceTracer() { scheduler_.Remove(residence_); }

  // As for a Tracer.
  void NoteWrites(std::span<const AddressRange> writes) { log_.Note(writes); }
  void ForgetWrites() { log_.NoteUnknownWrites(); }
  void ForgetMemory() { scheduler_.Unpin(residence_, Pins::kAll); }
  void ForgetBitmaps() { scheduler_.Unpin(residence_, Pins::kOfMarks); }

  // Every cycle begins with one of these. Only Prepare needs a Release.
  void SitOut(const Model& model) { log_.BeginCycle(model); }
  void Prepare(const Model& model);
  // After a Release, for a cycle that goes on.
  void Resume(const Model& model, const SheetSet& marked);
  Upload Release() { return scheduler_.Release(residence_, may_be_uploading_); }

  // Marks until the frontier is empty or narrow. After a refusal it is of no use in this cycle.
  Stay Mark(Job& job);
  Stay FindSlots(Job& job, const SlotQuery& query, PageVector<VmAddress>& found);
  // A closure has ended on another engine, with marks that the device lacks.
  void NoteMarks(const Job& job);

 private:
  void Start(const Model& model);
  Stay Pay(Visit& visit);
  Status Unload(Job& job);

  Scheduler& scheduler_;
  Residence& residence_;
  WriteLog log_;
  SheetSet unsent_marks_;
  bool has_room_for_marks_ = false;
  bool may_be_uploading_ = false;
  Haul haul_;
};

}  // namespace gcoffload::cuda
