#include "client/bindings/hotspot/marking.h"

#include <bit>

#include "client/bindings/common/sandbox.h"
#include "client/bindings/hotspot/fallback.h"

namespace gcoffload::hotspot {
namespace {

using namespace std::chrono_literals;

// What an offloaded mark is expected to take until one has been timed: see docs/java.md.
constexpr binding::Seconds kCycleTime = 8ms;
constexpr binding::Seconds kObjectTime = 12ns;
// A Reference misses the fast loop.
constexpr binding::Seconds kReferenceTime = 40ns;
// For one that goes back to HotSpot, such as a class loader.
constexpr binding::Seconds kDeferredTime = 200ns;
// Objects are counted in one word of marks in this many: a prime, so that no layout keeps step.
constexpr uint64_t kSampledWords = 61;
constexpr auto kFarOff = 24h;
// Of the heap. Collectors keep the rest for copies.
constexpr double kUsableShare = 0.95;

binding::Seconds TimeFor(const Classes& classes, Address klass) {
  if (classes.IsOnlyScanned(klass)) return kObjectTime;
  return classes.IsReference(klass) ? kReferenceTime : kDeferredTime;
}

}  // namespace

Marking::Marking(Common& common, std::unique_ptr<Collector> collector)
    : common_(common),
      collector_(std::move(collector)),
      safepoints_(traits_.concurrent() ? Safepoints(common.jvm.libjvm()) : Safepoints()),
      lasting_reason_(common.settings.disabled ? kDisabled : kNoReason) {}

std::vector<TaskHook> Marking::Hooks() {
  const Libjvm& libjvm = common_.jvm.libjvm();
  std::vector<TaskHook> hooks;
  hooks.emplace_back(libjvm, traits_.task, std::bind_front(&Marking::Work, this));
  if (runs_task_again()) {
    hooks.emplace_back(libjvm, traits_.opening_task,
                       [this](Address, uint32_t, const Collector::Work& work) {
                         // A cycle that is cancelled here goes straight to its final task.
                         if (!opened_.exchange(true)) between_tasks_.reset();
                         collector_->Open(work);
                       });
  }
  if (traits_.concurrent() && (common_.settings.verify || runs_task_again())) {
    hooks.emplace_back(libjvm, traits_.final_task, std::bind_front(&Marking::FinalWork, this));
  }
  collector_->AddHooks(common_, hooks);
  return hooks;
}

void Marking::Work(Address address, uint32_t worker, const Collector::Work& work) {
  const Clock::duration cpu_before = CpuTime();
  task_.Attend([&](TaskRun& task) { Begin(address, task); },
               [&](TaskRun& task) {
                 task.offloads ? task.attempted->offload->Run(worker, work) : work();
                 if (task.verification) task.verification->Run(worker, work);
                 task.cpu_seconds += binding::Seconds(CpuTime() - cpu_before).count();
               },
               [&](TaskRun& task) { End(task); });
}

void Marking::FinalWork(Address address, uint32_t worker, const Collector::Work& work) {
  final_task_.Attend(
      [&](TaskRun& task) {
        task.attempted = std::move(between_tasks_);
        if (!common_.settings.verify || !task.attempted || !task.attempted->offload) return;
        Attempt([&] {
          const Terminator terminator = collector_->TerminatorOf(address, *common_.terminators);
          task.verification.emplace(*task.attempted->scene, *task.attempted->offload, terminator);
          task.workers = terminator.workers();
        });
      },
      [&](TaskRun& task) {
        work();
        if (task.verification) task.verification->Run(worker, work);
      },
      [](TaskRun&) {});
}

void Marking::Begin(Address address, TaskRun& task) {
  task.start = Clock::now();
  task.opens_cycle = !runs_task_again() || opened_.exchange(false);
  if (!task.opens_cycle) return Resume(address, task);
  between_tasks_.reset();
  Learn();
  const Clock::duration since_last = task.start - std::exchange(last_start_, task.start);
  task.reason = Attempt([&] {
    SetUpOffload(address, task);
    task.attempted->offload->Start(DueOf(*task.attempted->scene, since_last), policy_.own().wall);
  });
  task.offloads = task.reason == kNoReason;
  if (task.offloads && !common_.settings.backs_off()) common_.steward.NoteOffload(kFarOff);
  if (task.offloads) return;
  task.verification.reset();
  if (task.attempted) task.attempted->offload.reset();
}

void Marking::Resume(Address address, TaskRun& task) {
  task.attempted = std::move(between_tasks_);
  if (!task.attempted || !task.attempted->offload) return;
  task.reason = Attempt([&] {
    const Terminator terminator = collector_->TerminatorOf(address, *common_.terminators);
    task.workers = terminator.workers();
    task.offloads = task.attempted->offload->Resume(terminator);
  });
  // The workers may then come one by one, and none of them must succeed.
  if (task.reason != kNoReason) task.attempted.reset();
}

void Marking::SetUpOffload(Address address, TaskRun& task) {
  const Jvm& jvm = common_.jvm;
  const Safepoints::HeldOff held_off(safepoints_);
  collector_->NoteCycle();
  if (lasting_reason_ != kNoReason) throw Fallback{lasting_reason_};
  if (!SandboxAllows(binding::Need::kOffloading) || !SandboxAllows(binding::Need::kPeeking))
    throw Fallback{lasting_reason_ = kSeccomp};

  if (!common_.terminators) common_.terminators.emplace(jvm.libjvm());
  const Terminator terminator = collector_->TerminatorOf(address, *common_.terminators);
  task.workers = terminator.workers();
  Regions regions = collector_->Survey(address, *common_.terminators);
  if (regions.UsedBytes() < common_.settings.min_heap_bytes) throw Fallback{kSmallHeap};

  if (!common_.classes) common_.classes.emplace(jvm, traits_.defers_strings);
  const Classes& classes = *common_.classes;
  task.attempted = std::make_unique<Attempted>();
  Scene& scene =
      task.attempted->scene.emplace(Scene{*collector_, classes, Granules::OfHeap(jvm),
                                          std::move(regions), collector_->FindBitmap(classes)});
  if (common_.settings.backs_off() && !policy_.ShouldOffload()) throw Fallback{kBackedOff};
  ShareHeap();

  while (tables_.size() < traits_.closures.size()) {
    tables_.push_back(&ScanTable::Create(jvm, classes, traits_.closures[tables_.size()]));
  }
  collector_->NoteOffload(scene.regions, classes);
  Offload& offload =
      task.attempted->offload.emplace(scene, common_.described, terminator, safepoints_, tables_);
  if (common_.settings.verify && !traits_.concurrent()) {
    task.verification.emplace(scene, offload, terminator);
  }
}

// As if all that is in use, but for what the daemon last found live, had been allocated since the
// last cycle began. That errs early.
std::optional<Due> Marking::DueOf(const Scene& scene, Clock::duration since_last) {
  if (!traits_.concurrent()) return std::nullopt;
  const auto used = static_cast<double>(scene.regions.UsedBytes());
  const double allocated = std::max(used - static_cast<double>(live_bytes_), used / 8) + 1;
  const double room = kUsableShare * static_cast<double>(scene.regions.Bytes()) - used;
  const binding::Seconds until_full = since_last * (std::max(room, 0.0) / allocated);
  common_.full_at = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                       std::min<binding::Seconds>(until_full, kFarOff));
  return common_.DueFor(policy_);
}

void Marking::ShareHeap() {
  JavaHeap& heap = common_.heap;
  if (!common_.settings.backs_off()) {
    if (const Reason reason = heap.Share()) throw Fallback{reason};
  }
  if (heap.shared()) return;
  if (heap.IsWorthSharing(policy_.missed())) common_.steward.AskForSharing();
  throw Fallback{heap.why_not_shared()};
}

binding::Seconds Marking::Forecast(const Scene& scene, uint32_t workers) const {
  binding::Seconds sampled{};
  for (size_t index = 0; index < scene.regions.all.size(); ++index) {
    const Region& region = scene.regions.all[index];
    if (region.limit == region.bottom || collector_->WasFreed(index, region)) continue;
    for (uint64_t word = RoundUp(scene.granules.FirstWord(region), kSampledWords);
         word < scene.granules.EndWord(region); word += kSampledWords) {
      const uint64_t marks = scene.bitmap->Read(word);
      if (marks == 0) continue;
      // Neighbours are alike, so the first speaks for all.
      const Address first = scene.granules.AddressOf({word * 64 + std::countr_zero(marks)});
      sampled += std::popcount(marks) * TimeFor(scene.classes, scene.classes.ClassOf(first));
    }
  }
  return kCycleTime + sampled * kSampledWords / (traits_.concurrent() ? 1 : workers);
}

void Marking::End(TaskRun& task) {
  const Clock::duration took = Clock::now() - task.start;
  TheTally().AddMarkTime(took);
  if (task.offloads) task.reason = task.attempted->offload->reason();
  if (task.reason == kUnknownLayout) lasting_reason_ = task.reason;
  if (task.opens_cycle) TheTally().CountCycle(traits_.kind, task.reason);
  if (task.opens_cycle && task.reason == kNoReason) TheTally().NoteOffloadTime(took);
  if (!task.attempted || !task.attempted->scene) return;

  if (task.offloads) live_bytes_ = task.attempted->offload->import().CountedBytes();
  if (common_.settings.backs_off()) Time(task, took);
  const bool to_verify = task.offloads && common_.settings.verify && traits_.concurrent();
  if ((to_verify || runs_task_again()) && !collector_->Superseded()) {
    between_tasks_ = std::move(task.attempted);
  }
}

void Marking::Time(const TaskRun& task, Clock::duration took) {
  const Safepoints::HeldOff held_off(safepoints_);
  if (task.opens_cycle) timing_ = {.workers = task.workers, .offloaded = task.offloads};
  const binding::Seconds daemon_cpu = common_.described.TakeDaemonCpu();
  // The marks of such a cycle are gone, so its work is unknown.
  if (collector_->Superseded()) timing_.reset();
  if (!timing_) return;
  timing_->lost |= task.offloads && task.reason == kInterrupted;
  timing_->failed |= task.offloads ? task.reason != kNoReason && task.reason != kInterrupted
                                   : task.reason == kStalled;
  timing_->cost.wall += took;
  timing_->cost.cpu += binding::Seconds(task.cpu_seconds) + daemon_cpu;
  // A short run has marked too little to be worth counting again.
  if (8 * took >= timing_->cost.wall) {
    timing_->work = Forecast(*task.attempted->scene, timing_->workers);
  }
  if (!runs_task_again()) Learn();
}

void Marking::Learn() {
  const std::optional<Timing> last = std::exchange(timing_, std::nullopt);
  if (!last) return;
  const binding::Seconds saved_before = policy_.saved_cpu();
  if (last->failed || (last->lost && last->cost.wall > policy_.own().wall)) {
    policy_.NoteFailure(last->cost);
  } else if (!last->offloaded) {
    policy_.NoteOwn(last->cost, last->work);
  } else if (!last->lost) {
    policy_.NoteOffloaded(last->cost, last->work);
    common_.steward.NoteOffload(policy_.gain());
  }
  TheTally().AddSavedCpu(policy_.saved_cpu() - saved_before);
}

}  // namespace gcoffload::hotspot
