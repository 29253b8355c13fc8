#include "client/bindings/hotspot/jvm/hooks.h"

#include <algorithm>
#include <atomic>

namespace gcoffload::hotspot {
namespace {

struct HookedTask {
  Address vtable;
  void (*work)(Address task, uint32_t worker);
  TaskHook::Handler handler;
};

// Filled before the JVM has a GC thread, and never destroyed: those go on while the process exits.
std::vector<HookedTask>& HookedTasks() {
  static auto* const tasks = new std::vector<HookedTask>;
  return *tasks;
}

void HookedWork(Address task, uint32_t worker) {
  const HookedTask& hooked = *std::ranges::find(HookedTasks(), At(task), &HookedTask::vtable);
  const auto work = [&] { hooked.work(task, worker); };
  hooked.handler(task, worker, std::ref(work));
}

using Collect = void(Address heap, int cause);
Collect* original_collect = nullptr;
std::atomic<uint32_t> waiting_threads = 0;

void CountedCollect(Address heap, int cause) {
  ++waiting_threads;
  original_collect(heap, cause);
  --waiting_threads;
}

struct PauseTimer {
  std::function<void(std::chrono::nanoseconds)> report;
  std::vector<std::pair<Address, Address>> originals;  // by vtable
};
PauseTimer* pause_timer = nullptr;

void TimedOperation(Address operation) {
  const auto start = std::chrono::steady_clock::now();
  const Address vtable = At(operation);
  for (const auto& [known, original] : pause_timer->originals) {
    if (known == vtable) reinterpret_cast<void (*)(Address)>(original)(operation);
  }
  pause_timer->report(std::chrono::steady_clock::now() - start);
}

}  // namespace

TaskHook::TaskHook(const Libjvm& libjvm, const std::string& task_class, Handler handler)
    : libjvm_(libjvm),
      vtable_(reinterpret_cast<Address>(libjvm.Get("_ZTV" + task_class).slots().data())),
      slot_(&libjvm.Slot(task_class, "4workEj")),
      handler_(std::move(handler)) {}

void TaskHook::Install() {
  HookedTasks().push_back(
      {vtable_, reinterpret_cast<void (*)(Address, uint32_t)>(*slot_), std::move(handler_)});
  libjvm_.Patch(*slot_, reinterpret_cast<Address>(HookedWork));
}

MmapHook::MmapHook(const Libjvm& libjvm, Handler* handler)
    : libjvm_(libjvm), slots_(libjvm.Imports("mmap64")), handler_(handler) {
  for (Address* slot : libjvm.Imports("mmap")) slots_.push_back(slot);
  Require(!slots_.empty(), "libjvm.so does not import mmap");
}

void MmapHook::Install() {
  for (Address* slot : slots_) libjvm_.Patch(*slot, reinterpret_cast<Address>(handler_));
}

RequestHook::RequestHook(const Libjvm& libjvm, const std::string& heap_class)
    : libjvm_(libjvm), slot_(&libjvm.Slot(heap_class, "7collectEN7GCCause5CauseE")) {}

void RequestHook::Install() {
  original_collect = reinterpret_cast<Collect*>(*slot_);
  libjvm_.Patch(*slot_, reinterpret_cast<Address>(CountedCollect));
}

bool RequestHook::AnyThreadWaits() { return waiting_threads != 0; }

void TimePauses(const Libjvm& libjvm, std::function<void(std::chrono::nanoseconds)> report) {
  const std::string any_operation = "31VM_CollectForMetadataAllocation";
  const size_t slot =
      &libjvm.Slot(any_operation, "4doitEv") - libjvm.Get("_ZTV" + any_operation).slots().data();
  pause_timer = new PauseTimer{std::move(report)};
  for (const std::string name :
       {"VM_CollectForMetadataAllocation", "VM_G1CollectForAllocation", "VM_G1CollectFull",
        "VM_G1PauseCleanup", "VM_G1PauseRemark", "VM_G1TryInitiateConcMark",
        "VM_ParallelCollectForAllocation", "VM_ParallelGCCollect", "VM_ParallelGCFailedAllocation",
        "VM_ParallelGCSystemGC", "VM_ShenandoahDegeneratedGC", "VM_ShenandoahFinalMarkStartEvac",
        "VM_ShenandoahFinalRoots", "VM_ShenandoahFinalUpdateRefs", "VM_ShenandoahFullGC",
        "VM_ShenandoahInitMark", "VM_ShenandoahInitUpdateRefs"}) {
    const auto vtable = libjvm.Find("_ZTV" + std::to_string(name.size()) + name);
    if (!vtable) continue;
    Address& entry = vtable->slots()[slot];
    pause_timer->originals.emplace_back(reinterpret_cast<Address>(vtable->slots().data()), entry);
    libjvm.Patch(entry, reinterpret_cast<Address>(TimedOperation));
  }
}

}  // namespace gcoffload::hotspot
