// A tenant's cycles: the order of their calls, and what each call does.
#pragma once

#include <functional>

#include "daemon/telemetry/cycle_recorder.h"
#include "daemon/tenant/admission.h"
#include "daemon/tenant/cleaner.h"
#include "daemon/tenant/heap_reader.h"
#include "daemon/tenant/tenant_marks.h"
#include "kernels/cycle/cycle.h"

namespace gcoffload::daemon {

// One thread at a time, unless a function says otherwise.
class TenantCycles {
 public:
  struct Surroundings {
    const Limits& limits;
    Admission& admission;
    Cleaner& cleaner;
    AttachedSegments& segments;
    std::function<void(v1::CycleRecord)> on_end;  // of a cycle whose Prepare succeeded
  };

  TenantCycles(Surroundings surroundings, std::unique_ptr<Tracer> tracer)
      : around_(std::move(surroundings)), tracer_(std::move(tracer)) {}

  Status Prepare(const JobControl& control, const v1::PrepareRequest& request,
                 v1::PrepareResponse& response);
  Status PreClosure(const JobControl& control, const v1::PreClosureRequest& request,
                    v1::PreClosureResponse&);
  Status Closure(const JobControl& control, const v1::ClosureRequest& request,
                 v1::ClosureResponse& response);
  Status PostClosure(const JobControl& control, const v1::PostClosureRequest& request,
                     v1::PostClosureResponse& response);
  Status FindSlots(const JobControl& control, const v1::FindSlotsRequest& request,
                   v1::FindSlotsResponse& response);
  Status Release(const JobControl& control, const v1::ReleaseRequest& request,
                 v1::ReleaseResponse& response);

  // Only Release may follow in the open cycle, if there is one.
  void Fail(const Status& why);
  // Ends the open cycle, if there is one, in place of Release.
  void Abandon(const Status& why);
  // Lets go of detached segments, unless a cycle is open: its end sees to that.
  void ForgetDetached();

  // These are for any thread.
  std::optional<Clock::time_point> open_since() const;
  bool in_closure() const { return in_closure_; }
  void Describe(v1::TenantStatus& status) const;

 private:
  enum class Stage {
    kIdle,
    kPrepared,
    kRooted,
    kClosed,
    kClosureList,
    kPostClosureList,
    kSlotList,
    kFailed
  };

  // Runs `work` if the cycle is in one of `stages`.
  Status Run(Phase phase, const JobControl& control, std::initializer_list<Stage> stages,
             const std::function<Status()>& work);
  Status BeginCycle(const v1::PrepareRequest& request);
  Status NoteWrites(const v1::Table& table);
  Status CheckConcurrent(const char* what) const;
  Status Redescribe();
  Status TakeInput(const v1::Input& input);
  Status TakeRescans(const v1::Table& table);
  void SetUrgency(bool in_background);
  template <typename Entry>
  void SendListPart(std::span<const Entry> list, Stage unfinished, v1::ListPart& part);
  v1::CycleReport EndCycle();

  const Surroundings around_;
  std::atomic<Clock::time_point> open_since_ = Clock::time_point::max();
  std::atomic<bool> concurrent_ = false;  // the open cycle, or else the last
  std::atomic<bool> in_closure_ = false;
  std::atomic<uint64_t> heap_bytes_ = 0;

  Stage stage_ = Stage::kIdle;
  Admission::Ticket ticket_;
  Segments held_;  // outlives the tracer, which may have them pinned
  const std::unique_ptr<Tracer> tracer_;
  HeapReader reader_{around_.limits};
  TenantMarks marks_{*tracer_};
  JobControl control_;  // of the call in progress
  Cycle cycle_{*tracer_, around_.limits.items};
  uint64_t epoch_ = 0;
  bool copies_are_current_ = false;  // up to the Prepare of `epoch_`
  size_t list_sent_ = 0;
  Stage after_list_ = Stage::kClosed;
  CycleRecorder recorder_;
};

}  // namespace gcoffload::daemon
