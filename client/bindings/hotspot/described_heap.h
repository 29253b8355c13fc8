// The Java heap as libgcoffload knows it. Every call on the library is made here. What fails throws
// Fallback.
#pragma once

#include <mutex>

#include "client/bindings/common/member.h"
#include "client/bindings/hotspot/class_rows.h"
#include "client/bindings/hotspot/collectors/collector.h"
#include "client/bindings/hotspot/gpu_tracking.h"

namespace gcoffload::hotspot {

// What one closure has marked. Valid until the next, unless the cycle has been superseded.
struct Marked {
  const uint64_t* marks = nullptr;  // of all closures so far, and the presets
  std::span<const gco_item> deferred;
  std::span<const gco_item> unsettled_references;
  std::span<const gco_region> regions;
  std::span<void* const> unusual_headers;
  std::vector<Address> classes;
};

// As for gco_cycle_due.
struct Due {
  binding::Seconds within;
  binding::Seconds expected;
};

class DaemonCycle;

class DescribedHeap {
 public:
  DescribedHeap(const Jvm& jvm, JavaHeap& heap, const binding::Settings& settings)
      : jvm_(jvm), heap_(heap), settings_(settings) {}

  // What the cycles since the last call have taken of the daemon's threads.
  binding::Seconds TakeDaemonCpu() { return binding::Seconds(daemon_cpu_.exchange(0)); }
  // Returns why the daemon is out of reach, or kNoReason. During a cycle it does nothing.
  std::optional<binding::Reason> GiveAccount();

 private:
  friend class DaemonCycle;

  struct Description {
    explicit Description(const binding::Settings& settings, uint64_t heaps_epoch);

    binding::Member member;
    const uint64_t epoch;
    gco_space* space = nullptr;
    bool tracks_writes = false;
    const uint64_t* marks = nullptr;
    ClassRows rows;
    std::vector<bool> in_use;  // by region
  };

  std::shared_ptr<Description> TakeDescription();
  void ProvideSpace(Description& description, const Classes& classes);
  binding::Reason Release(Description& description);
  void CommitUsed(Description& description, const Regions& regions);
  void Check(gco_status status);

  const Jvm& jvm_;
  JavaHeap& heap_;
  const binding::Settings& settings_;
  std::timed_mutex mutex_;
  std::shared_ptr<Description> description_;
  const DaemonCycle* owner_ = nullptr;
  GpuTracking tracking_{heap_, jvm_};
  std::atomic<double> daemon_cpu_ = 0;  // seconds
};

// One cycle, which ends with this object. A full collection can begin while a concurrent cycle is
// under way: it then takes the heap over, and the older cycle's calls fail as interrupted.
class DaemonCycle {
 public:
  // Describes the heap, and so needs safepoints held off.
  DaemonCycle(DescribedHeap& described, const Classes& classes, const Collector::Traits& traits,
              const Regions& regions);
  DaemonCycle(const DaemonCycle&) = delete;
  DaemonCycle& operator=(const DaemonCycle&) = delete;
  ~DaemonCycle();

  bool Describes(Address klass) const;
  // Has later closures leave these bytes alone.
  void Preset(Extent extent);
  // Has them leave alone the objects whose bits `add` sets.
  void Preset(const std::function<void(uint64_t* marks)>& add);
  void AddRoots(std::span<const Address> roots);
  // After Prepare, which itself notes the time that describing took.
  void NoteTime(gco_vm_phase phase, Clock::duration time);

  // These wait for the daemon. In a concurrent cycle, `while_waiting` is called
  // meanwhile, and may throw.
  void Prepare(std::optional<Due> due = std::nullopt);
  Marked Close(const std::function<void()>& while_waiting);
  // Of the preset objects. `targets` has an entry for each region.
  gco_slots FindSlots(std::span<const uint8_t> targets, uint32_t region_shift);

 private:
  std::unique_lock<std::timed_mutex> Lock() const;
  void Check(gco_status status);
  void CheckUnmoved() const;
  gco_status AwaitClosure(const std::function<void()>& while_waiting, gco_list& deferred,
                          std::unique_lock<std::timed_mutex>& lock);

  DescribedHeap& described_;
  std::shared_ptr<DescribedHeap::Description> description_;
  gco_heap* heap_ = nullptr;
  const bool concurrent_;
  bool has_closed_ = false;
  const Clock::time_point start_ = Clock::now();
};

}  // namespace gcoffload::hotspot
