#include "client/bindings/hotspot/marking.h"

#include <bit>

#include "client/bindings/common/process_limits.h"
#include "client/bindings/hotspot/fallback.h"

namespace gcoffload::hotspot {
namespace {

using namespace std::chrono_literals;

// What an offloaded mark is expected to take until one has been timed: see docs/java.md.
constexpr binding::Seconds kCycleTime = 8ms;
constexpr binding::Seconds kObjectTime = 12ns;
// Objects are counted in one word of marks in this many: a prime, so that no layout keeps step.
constexpr uint64_t kSampledWords = 61;

}  // namespace

Marking::Marking(Common& common, std::unique_ptr<Collector> collector)
    : common_(common),
      collector_(std::move(collector)),
      safepoints_(traits_.concurrent() ? Safepoints(common.jvm.libjvm()) : Safepoints()),
      lasting_reason_(common.settings.disabled ? uint32_t{binding::kDisabled} : 0) {}

std::vector<TaskHook> Marking::Hooks() {
  const Libjvm& libjvm = common_.jvm.libjvm();
  std::vector<TaskHook> hooks;
  hooks.emplace_back(libjvm, traits_.task, std::bind_front(&Marking::Work, this));
  if (runs_task_again()) {
    hooks.emplace_back(libjvm, traits_.opening_task,
                       [this](Address, uint32_t, const Collector::Work& work) {
                         // A cycle that is cancelled here goes straight to its final task.
                         if (!opened_.exchange(true)) between_tasks_.reset();
                         work();
                       });
  }
  if (traits_.concurrent() && (common_.settings.verify || runs_task_again())) {
    hooks.emplace_back(libjvm, traits_.final_task, std::bind_front(&Marking::FinalWork, this));
  }
  return hooks;
}

void Marking::Work(Address address, uint32_t worker, const Collector::Work& work) {
  task_.Attend([&](Task& task) { Begin(address, task); },
               [&](Task& task) {
                 if (!task.offloads) return work();
                 task.attempted->offload->Run(worker, work);
                 if (task.verification) task.verification->Run(worker, work);
               },
               [&](Task& task) { End(task); });
}

void Marking::FinalWork(Address address, uint32_t worker, const Collector::Work& work) {
  final_task_.Attend(
      [&](Task& task) {
        task.attempted = std::move(between_tasks_);
        if (!common_.settings.verify || !task.attempted || !task.attempted->offload) return;
        Attempt([&] {
          const Terminator terminator = collector_->TerminatorOf(address, *common_.terminators);
          task.verification.emplace(*task.attempted->scene, *task.attempted->offload, terminator,
                                    common_.tally);
          task.workers = terminator.workers();
        });
      },
      [&](Task& task) {
        work();
        if (task.verification) task.verification->Run(worker, work);
      },
      [](Task&) {});
}

void Marking::Begin(Address address, Task& task) {
  task.start = Clock::now();
  task.opens_cycle = !runs_task_again() || opened_.exchange(false);
  if (!task.opens_cycle) return Resume(address, task);
  between_tasks_.reset();
  LearnFromLastCycle();
  task.reason = Attempt([&] {
    SetUpOffload(address, task);
    task.attempted->offload->Start();
  });
  task.offloads = task.reason == GCO_FALLBACK_NONE;
  if (task.offloads) return;
  task.verification.reset();
  if (task.attempted) task.attempted->offload.reset();
}

void Marking::Resume(Address address, Task& task) {
  task.attempted = std::move(between_tasks_);
  if (!task.attempted || !task.attempted->offload) return;
  task.reason = Attempt([&] {
    const Terminator terminator = collector_->TerminatorOf(address, *common_.terminators);
    task.workers = terminator.workers();
    task.offloads = task.attempted->offload->Resume(terminator);
  });
  // The workers may then come one by one, and none of them must succeed.
  if (task.reason != GCO_FALLBACK_NONE) task.attempted.reset();
}

void Marking::SetUpOffload(Address address, Task& task) {
  const Jvm& jvm = common_.jvm;
  const Safepoints::HeldOff held_off(safepoints_);
  collector_->NoteCycle();
  if (lasting_reason_ != GCO_FALLBACK_NONE) throw Fallback{lasting_reason_};
  if (binding::HasNewSeccompFilter()) throw Fallback{lasting_reason_ = binding::kSeccomp};

  if (!common_.terminators) common_.terminators.emplace(jvm.libjvm());
  const Terminator terminator = collector_->TerminatorOf(address, *common_.terminators);
  task.workers = terminator.workers();
  Regions regions = collector_->Survey(address, *common_.terminators);
  if (regions.UsedBytes() < common_.settings.min_heap_bytes)
    throw Fallback{GCO_FALLBACK_SMALL_HEAP};

  if (!common_.classes) common_.classes.emplace(jvm, traits_.defers_strings);
  const Classes& classes = *common_.classes;
  task.attempted = std::make_unique<Attempted>();
  Scene& scene = task.attempted->scene.emplace(Scene{*collector_,
                                                     classes,
                                                     {jvm.reserved().start, jvm.granule_shift()},
                                                     std::move(regions),
                                                     collector_->FindBitmap(classes)});
  if (common_.settings.backs_off() && !back_off_.ShouldOffload({})) {
    throw Fallback{binding::kBackedOff};
  }

  while (tables_.size() < traits_.closures.size()) {
    tables_.push_back(&ScanTable::Create(jvm, classes, traits_.closures[tables_.size()]));
  }
  Offload& offload =
      task.attempted->offload.emplace(scene, common_.tenant, terminator, safepoints_, tables_);
  if (common_.settings.verify && !traits_.concurrent()) {
    task.verification.emplace(scene, offload, terminator, common_.tally);
  }
}

binding::Seconds Marking::Yardstick(const Scene& scene, uint32_t workers) const {
  uint64_t objects = 0;
  for (size_t index = 0; index < scene.regions.all.size(); ++index) {
    const Region& region = scene.regions.all[index];
    if (region.limit == region.bottom || collector_->WasFreed(index, region)) continue;
    for (uint64_t word = RoundUp(scene.granules.FirstWord(region), kSampledWords);
         word < scene.granules.EndWord(region); word += kSampledWords) {
      objects += std::popcount(scene.bitmap->Read(word)) * kSampledWords;
    }
  }
  return kCycleTime + kObjectTime * objects / workers;
}

void Marking::End(Task& task) {
  const Clock::duration took = Clock::now() - task.start;
  common_.tally.AddMarkTime(took);
  if (task.offloads) task.reason = task.attempted->offload->reason();
  if (task.reason == binding::kUnknownLayout) lasting_reason_ = task.reason;
  if (task.opens_cycle) common_.tally.CountCycle(traits_.kind, task.reason);
  if (task.opens_cycle && task.reason == GCO_FALLBACK_NONE) common_.tally.NoteOffloadTime(took);
  if (!task.attempted || !task.attempted->scene) return;

  if (common_.settings.backs_off()) Time(task, took);
  const bool to_verify = task.offloads && common_.settings.verify && traits_.concurrent();
  if ((to_verify || runs_task_again()) && !collector_->Superseded()) {
    between_tasks_ = std::move(task.attempted);
  }
}

void Marking::Time(const Task& task, Clock::duration took) {
  const Safepoints::HeldOff held_off(safepoints_);
  if (task.opens_cycle) timing_ = {.workers = task.workers, .offloaded = task.offloads};
  // A cycle that was cut short says nothing of either marker.
  if (collector_->Cancelled() || collector_->Superseded()) timing_.reset();
  if (!timing_) return;
  timing_->failed |=
      task.offloads ? task.reason != GCO_FALLBACK_NONE : task.reason == GCO_FALLBACK_STALLED;
  timing_->took += took;
  // A short run has marked too little to be worth counting again.
  if (8 * took >= timing_->took) {
    timing_->yardstick = Yardstick(*task.attempted->scene, timing_->workers);
  }
}

void Marking::LearnFromLastCycle() {
  const std::optional<Timing> last = std::exchange(timing_, std::nullopt);
  if (!last) return;
  if (last->failed) {
    back_off_.NoteFailure(last->took);
  } else if (last->offloaded) {
    back_off_.NoteOffloaded(last->took, last->yardstick);
  } else {
    back_off_.NoteOwn(last->took, last->yardstick);
  }
}

}  // namespace gcoffload::hotspot
