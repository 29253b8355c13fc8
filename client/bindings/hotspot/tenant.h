// The Java heap as libgcoffload knows it. Every call on the library is made here. What fails throws
// Fallback.
#pragma once

#include <mutex>

#include "client/bindings/hotspot/class_rows.h"
#include "client/bindings/hotspot/collectors/collector.h"
#include "client/bindings/hotspot/heap_file.h"

namespace gcoffload::hotspot {

// What one closure has marked. Valid until the next, unless the cycle has been superseded.
struct Marked {
  const uint64_t* marks = nullptr;  // of all closures so far, and the presets
  std::span<const gco_item> deferred;
  std::span<const gco_region> regions;
  std::span<void* const> unusual_headers;
  std::vector<Address> classes;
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
    void Prepare();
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

  Tenant(const Jvm& jvm, HeapFile& file, uint32_t stall_ms)
      : jvm_(jvm), file_(file), stall_ms_(stall_ms) {}

 private:
  struct Description {
    std::unique_ptr<gco_heap, void (*)(gco_heap*)> heap{nullptr, gco_heap_destroy};
    gco_space* space = nullptr;
    const uint64_t* marks = nullptr;
    ClassRows rows;
    std::vector<bool> committed;  // by region
  };

  std::shared_ptr<Description> Create(const Classes& classes);
  void CommitUsed(Description& description, const Regions& regions);
  void Check(gco_status status);

  const Jvm& jvm_;
  HeapFile& file_;
  const uint32_t stall_ms_;
  std::timed_mutex mutex_;
  std::shared_ptr<Description> description_;
  const Cycle* owner_ = nullptr;
  bool has_complained_ = false;
};

}  // namespace gcoffload::hotspot
