// All cycles of one kind: chooses who marks each, and counts it.
#pragma once

#include "client/bindings/hotspot/common_parts.h"
#include "client/bindings/hotspot/jvm/hooks.h"
#include "client/bindings/hotspot/verification.h"

namespace gcoffload::hotspot {

struct Attempted {
  std::optional<Scene> scene;
  std::optional<Offload> offload;
};

// One run of a HotSpot task, as its workers share it.
struct TaskRun {
  uint32_t workers = 0;
  bool opens_cycle = false;
  bool offloads = false;
  Clock::time_point start;
  std::atomic<double> cpu_seconds = 0;  // of the workers
  Reason reason = kNoReason;
  std::unique_ptr<Attempted> attempted;
  std::optional<Verification> verification;
};

class Marking {
 public:
  Marking(Common& common, std::unique_ptr<Collector> collector);

  // Those through which this object gets control, not yet installed.
  std::vector<TaskHook> Hooks();

 private:
  // All runs of one cycle's task, for the policy.
  struct Timing {
    uint32_t workers;
    bool offloaded;
    bool failed = false;
    bool lost = false;  // the daemon was interrupted, so HotSpot has none of its marks to count
    binding::Cost cost{};
    binding::Seconds work{};
  };

  bool runs_task_again() const { return !traits_.opening_task.empty(); }
  void Work(Address address, uint32_t worker, const Collector::Work& work);
  void FinalWork(Address address, uint32_t worker, const Collector::Work& work);
  void Begin(Address address, TaskRun& task);
  void SetUpOffload(Address address, TaskRun& task);
  void Resume(Address address, TaskRun& task);
  void End(TaskRun& task);
  void Time(const TaskRun& task, Clock::duration took);
  void Learn();
  void ShareHeap();
  std::optional<Due> DueOf(const Scene& scene, Clock::duration since_last);
  binding::Seconds Forecast(const Scene& scene, uint32_t workers) const;

  Common& common_;
  const std::unique_ptr<Collector> collector_;
  const Collector::Traits& traits_ = collector_->traits();
  const Safepoints safepoints_;
  std::vector<const ScanTable*> tables_;
  binding::Policy policy_{traits_.concurrent() ? binding::Policy::Goal::kLittleCpu
                                               : binding::Policy::Goal::kShortPause};
  Reason lasting_reason_;

  std::atomic<bool> opened_ = false;
  Gathering<TaskRun> task_;
  Gathering<TaskRun> final_task_;
  std::unique_ptr<Attempted> between_tasks_;  // of one cycle
  std::optional<Timing> timing_;
  Clock::time_point last_start_ = Clock::now();  // of a cycle
  uint64_t live_bytes_ = 0;
};

}  // namespace gcoffload::hotspot
