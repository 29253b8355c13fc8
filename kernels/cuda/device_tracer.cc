#include "kernels/cuda/device_tracer.h"

#include "kernels/cycle/worker_state_set.h"

namespace gcoffload::cuda {
namespace {

// A GPU's worker is a multiprocessor.
struct Multiprocessor {
  WorkerTiming timing;
};

Status MergeWorkers(const JobTally& tally, uint32_t multiprocessors, Job& job) {
  const uint32_t workers = std::min(multiprocessors, kMaxWorkers);
  WorkerStateSet<Multiprocessor> states(workers);
  if (!states.Reserve()) return OutOfMemory("worker states");
  // A device may number its multiprocessors with gaps.
  for (uint32_t id = 0; id < kMaxWorkers; ++id) {
    const MultiprocessorTally& counted = tally.multiprocessors[id];
    if (counted.busy_until_ns == 0) continue;
    WorkerTiming& timing = states.For(id % workers).timing;
    timing.ran = true;
    timing.time += std::chrono::nanoseconds(counted.time_ns);
    timing.objects += counted.objects;
  }
  job.stats.marked_objects += states.MergeInto(job.timings, Phase::kMark);
  return {};
}

}  // namespace

void DeviceTracer::Prepare(const Model& model) {
  log_.BeginCycle(model);
  Start(model);
}

void DeviceTracer::Start(const Model& model) {
  has_room_for_marks_ = unsent_marks_.Cover(model.spaces());
  may_be_uploading_ = true;
  scheduler_.Prepare(residence_, model, log_.Take());
}

void DeviceTracer::Resume(const Model& model, const SheetSet& marked) {
  log_.Follow(model);
  Start(model);
  for (size_t i = 0; has_room_for_marks_ && i < marked.size(); ++i) {
    const format::ChunkSheets chunk = marked[i];
    if (model.spaces()[chunk.space].chunks[chunk.chunk].committed != 0) unsent_marks_.Add(chunk);
  }
}

void DeviceTracer::NoteMarks(const Job& job) {
  if (has_room_for_marks_) unsent_marks_.AddAll(job.changes.in_closure());
}

Stay DeviceTracer::Pay(Visit& visit) {
  NoteMarks(visit.job);
  Stay stay = scheduler_.Mark(residence_, visit);
  unsent_marks_.Clear();
  may_be_uploading_ = !stay.status.ok();
  visit.job.stats.uploaded_bytes += stay.counts.sent_bytes;
  return stay;
}

Stay DeviceTracer::FindSlots(Job& job, const SlotQuery& query, PageVector<VmAddress>& found) {
  if (!has_room_for_marks_) return {.refusal = OutOfMemory("the changes to marks")};
  Visit visit{job, log_.Take(), unsent_marks_, haul_, &query, &found};
  Stay stay = Pay(visit);
  job.stats.used_gpu |= stay.status.ok() && stay.refusal.ok();
  return stay;
}

Stay DeviceTracer::Mark(Job& job) {
  if (!has_room_for_marks_) return {.refusal = OutOfMemory("the changes to marks")};
  Visit visit{job, log_.Take(), unsent_marks_, haul_};
  Stay stay = Pay(visit);
  const Clock::duration accounted = stay.upload_wait + stay.mark_time + stay.download_time;
  job.timings.AddWall(Phase::kQueueWait, Clock::now() - visit.joined - accounted);
  if (stay.mark_time != Clock::duration()) {
    job.timings.AddWall(Phase::kUpload, stay.upload_wait);
    job.timings.AddWall(Phase::kMark, stay.mark_time);
    job.timings.AddWall(Phase::kDownload, stay.download_time);
  }
  if (stay.status.ok() && stay.refusal.ok()) stay.status = Unload(job);
  haul_.left.Trim();
  haul_.found.Trim();
  return stay;
}

Status DeviceTracer::Unload(Job& job) {
  const PhaseScope scope(job.timings, Phase::kDownload);
  job.stats.used_gpu = true;
  GCO_RETURN_IF_ERROR(MergeWorkers(haul_.tally, scheduler_.multiprocessors(), job));
  job.frontier.Clear();
  if (!job.frontier.TakeAll(haul_.left)) return OutOfMemory("the frontier");
  return job.ledger.Absorb(haul_.found);
}

}  // namespace gcoffload::cuda
