// The Java heap as libgcoffload knows it. Every call on the library is made here. What fails throws
// Fallback.
#pragma once

#include <mutex>

#include "client/bindings/common/member.h"
#include "client/bindings/hotspot/class_rows.h"
#include "client/bindings/hotspot/collectors/collector.h"
#include "client/bindings/hotspot/java_heap.h"

namespace gcoffload::hotspot {

// What one closure has marked. Valid until the next, unless the cycle has been superseded.
struct Marked {
  const uint64_t* marks = nullptr;  // of all closures so far, and the presets
  std::span<const gco_item> deferred;
  std::span<const gco_region> regions;
  std::span<void* const> unusual_headers;
  std::vector<Address> classes;
};

// As for gco_cycle_due.
struct Due {
  binding::Seconds within;
  binding::Seconds expected;
};

class Tenant {
  struct Description;

 public:
  // One cycle, which ends with this object. A full collection can begin while a concurrent cycle is
  // under way: it then takes the heap over, and the older cycle's calls fail as interrupted.
  class Cycle {
   public:
    // Describes the heap, and so needs safepoints held off.
    Cycle(Tenant& tenant, const Classes& classes, const Collector::Traits& traits,
          const Regions& regions);
    Cycle(const Cycle&) = delete;
    Cycle& operator=(const Cycle&) = delete;
    ~Cycle();

    bool Describes(Address klass) const;
    // Has later closures leave these bytes alone.
    void Preset(Extent extent);
    // Has them leave alone the objects whose bits `add` sets.
    void Preset(const std::function<void(uint64_t* marks)>& add);
    void AddRoots(std::span<const Address> roots);

    // These wait for the daemon. In a concurrent cycle, `while_waiting` is called
    // meanwhile, and may throw.
    void Prepare(std::optional<Due> due = std::nullopt);
    Marked Close(const std::function<void()>& while_waiting);

   private:
    std::unique_lock<std::timed_mutex> Lock() const;
    void Check(gco_status status);
    gco_status AwaitClosure(const std::function<void()>& while_waiting, gco_list& deferred,
                            std::unique_lock<std::timed_mutex>& lock);

    Tenant& tenant_;
    std::shared_ptr<Description> description_;
    gco_heap* heap_ = nullptr;
    const bool concurrent_;
    bool has_closed_ = false;
  };

  Tenant(const Jvm& jvm, JavaHeap& heap, const binding::Settings& settings)
      : jvm_(jvm), heap_(heap), settings_(settings) {}

  // What the cycles since the last call have taken of the daemon's threads.
  binding::Seconds TakeDaemonCpu() { return binding::Seconds(daemon_cpu_.exchange(0)); }
  // Unless a cycle is under way.
  // Returns why the daemon is out of reach, or kNoReason; or nothing during a cycle.
  std::optional<binding::Reason> GiveAccount();

 private:
  struct Description {
    explicit Description(const binding::Settings& settings, uint64_t heaps_epoch);

    binding::Member member;
    const uint64_t epoch;
    gco_space* space = nullptr;
    bool tracks_writes = false;
    const uint64_t* marks = nullptr;
    ClassRows rows;
    std::vector<bool> committed;  // by region
  };

  std::shared_ptr<Description> TakeDescription();
  bool WantsTracking();
  void ProvideSpace(Description& description, const Classes& classes);
  void SplitHugePages(Extent extent);
  void RestoreHugePages();
  binding::Reason Release(Description& description);
  void CommitUsed(Description& description, const Regions& regions);
  void Check(gco_status status);

  const Jvm& jvm_;
  JavaHeap& heap_;
  const binding::Settings& settings_;
  std::timed_mutex mutex_;
  std::shared_ptr<Description> description_;
  const Cycle* owner_ = nullptr;
  uint32_t cycles_to_track_ = 0;
  std::optional<bool> kernel_tracks_;
  std::vector<bool> split_;             // by chunk
  std::atomic<double> daemon_cpu_ = 0;  // seconds
};

}  // namespace gcoffload::hotspot
