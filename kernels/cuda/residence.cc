#include "kernels/cuda/residence.h"

namespace gcoffload::cuda {

// The link is shared, so each step ends with this.
Status Residence::FinishTransfers() {
  const Status status = link_.Finish();
  stay_.counts += link_.TakeCounts();
  return status;
}

Status Residence::BeginCycle(const Model& model, const Writes& writes) {
  in_cycle_ = true;
  refusal_ = {};
  stay_ = {};
  const Status planned = heap_.Plan(model);
  if (planned.ok()) {
    heap_.Invalidate(writes);
    stay_.upload.pinning_unfinished = heap_.pinning_unfinished();
  }
  const Status sent = FinishTransfers();
  if (!planned.ok()) Evict();
  return sent.ok() ? planned : sent;
}

Upload Residence::EndCycle(Deadline unpin_at) {
  in_cycle_ = false;
  unpin_at_ = unpin_at;
  return std::exchange(stay_.upload, {});
}

void Residence::TurnAway(const Status& why) {
  refusal_ = why;
  if (visit_ == nullptr) return;
  stay_.refusal = why;
  Leave({});
}

Status Residence::UploadSlice() {
  const Clock::time_point start = Clock::now();
  const Clock::duration cpu_before = CpuTime() + link_.helpers_time();
  const MarkCounts before = stay_.counts;
  const Status backed = heap_.UploadSome();
  const Status sent = FinishTransfers();
  last_upload_ = Clock::now();
  Upload& upload = stay_.upload;
  upload.bytes += stay_.counts.sent_bytes - before.sent_bytes;
  upload.staged_bytes += stay_.counts.staged_bytes - before.staged_bytes;
  upload.time += last_upload_ - start;
  upload.cpu_time += CpuTime() + link_.helpers_time() - cpu_before;
  if (visit_ != nullptr) stay_.upload_wait = last_upload_ - visit_->joined;
  return sent.ok() ? backed : sent;
}

Status Residence::Join(Visit& visit) {
  visit_ = &visit;
  heap_.Invalidate(visit.writes);  // even if turned away, as the copy outlives the cycle
  if (!refusal_.ok()) return refusal_;
  const Job& job = visit.job;
  const bool marks = visit.query == nullptr;
  if (marks) GCO_RETURN_IF_ERROR(heap_.RequireSlots(job.model, job.frontier));
  const Status started = marks ? work_.Start(job, heap_.model()) : Status();
  if (started.ok()) heap_.marks().Send(job.model, visit.unsent_marks);
  const Status sent = FinishTransfers();
  stay_.upload_wait = Clock::now() - visit.joined;
  return sent.ok() ? started : sent;
}

// All but the marks, so a failure still leaves the job as it was.
Status Residence::FetchResults() {
  GCO_RETURN_IF_ERROR(work_.FetchRest(visit_->job, visit_->haul));
  GCO_RETURN_IF_ERROR(heap_.marks().FetchChanges());
  if (work_.state().verdict == Verdict::kDamaged) return {};
  return census_.Take(visit_->job, work_.remote(), heap_.marks(), visit_->haul.found);
}

Status Residence::TakeReport(const JobState& report, Clock::duration time) {
  stay_.mark_time += time;
  const Clock::time_point start = Clock::now();
  Job& job = visit_->job;
  const bool leaving = report.verdict != Verdict::kRunning && report.verdict != Verdict::kFoundMany;
  Status status = work_.TakeReport(report, job, visit_->haul);
  if (status.ok() && leaving) status = FetchResults();
  const bool returning = status.ok() && leaving;
  if (returning) status = heap_.marks().Return(job, report.verdict == Verdict::kDone);
  if (report.verdict != Verdict::kRunning) static_cast<void>(FinishTransfers());
  stay_.download_time += Clock::now() - start;
  if (!returning) return status;

  const JobTally& tally = visit_->haul.tally;
  stay_.counts += {.fast_objects = tally.objects[kFastKernel],
                   .general_objects = tally.objects[kGeneralKernel],
                   .busy_lanes = tally.busy_lanes,
                   .lanes = tally.lanes,
                   .rounds = report.rounds,
                   .stays = 1};
  if (!status.ok()) {
    // An object may be marked while its children are not, so no engine can go on from here.
    Leave({Code::kUnavailable, "the GPU failed as it returned marks: %s", status.message()});
  } else if (report.verdict == Verdict::kDamaged) {
    job.fault = tally.fault;
    Leave({Code::kDataLoss, "the heap is damaged"});
  } else {
    Leave({});
  }
  return status;
}

Status Residence::Search() {
  const Status searched = search_.Find(visit_->job, heap_.model(), *visit_->query, *visit_->slots);
  const Status sent = FinishTransfers();
  if (searched.ok() && sent.ok()) Leave({});
  return sent.ok() ? searched : sent;
}

void Residence::Leave(const Status& status) {
  stay_.status = status;
  leaving_ = std::exchange(visit_, nullptr);
}

void Residence::SeeOff() {
  // Moved out first, since the tenant's thread destroys the visit as soon as it wakes.
  std::promise<Stay> ended = std::move(std::exchange(leaving_, nullptr)->ended);
  ended.set_value(std::exchange(stay_, {}));
}

void Residence::RetirePins(Pins which) {
  heap_.RetirePins(which);
  if (which == Pins::kAll) unpin_at_ = Deadline::max();
}

bool Residence::TidySome() {
  constexpr int kSteps = 8;
  int steps = 0;
  while (steps < kSteps && heap_.TidyOne()) ++steps;
  return steps != 0;
}

void Residence::Evict() {
  heap_.Evict();
  work_.Evict();
  census_.Evict();
  search_.Evict();
}

}  // namespace gcoffload::cuda
