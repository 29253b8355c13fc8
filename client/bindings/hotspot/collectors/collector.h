// One kind of marking cycle of one of HotSpot's collectors, as the agent's logic sees it.
#pragma once

#include <memory>
#include <span>

#include "client/bindings/common/counters.h"
#include "client/bindings/hotspot/jvm/bitmaps.h"
#include "client/bindings/hotspot/jvm/terminator.h"

namespace gcoffload::hotspot {

struct Region {
  Address bottom;
  // Objects that start below this need marks. Later ones are newer than the cycle, and may move.
  Address limit;
  // The end of the bytes that such objects have here.
  Address top;
  // HotSpot must mark each of its objects itself, as it does more to them than set a bit.
  bool marked_by_hotspot = false;
};

// The whole reservation, in equal regions.
struct Regions {
  uint32_t shift;
  std::vector<Region> all;

  uint64_t Bytes() const { return all.size() << shift; }
  uint64_t UsedBytes() const {
    uint64_t bytes = 0;
    for (const Region& region : all) bytes += region.top - region.bottom;
    return bytes;
  }
};

struct LiveBytes {
  size_t region;
  uint64_t bytes;  // of the objects that start in it
};

// The JVM picks that one by itself on a small host, so its owner may not know.
class SerialUnserved : public Unserved {
 public:
  using Unserved::Unserved;
};

// Numbers the heap's granules, as mark bitmaps do.
struct Granules {
  static Granules OfHeap(const Jvm& jvm) { return {jvm.reserved().start, jvm.granule_shift()}; }

  Granule Of(Address address) const { return {(address - start) >> shift}; }
  Address AddressOf(Granule granule) const { return start + (granule.number << shift); }
  uint64_t FirstWord(const Region& region) const { return Of(region.bottom).word(); }
  uint64_t EndWord(const Region& region) const { return (Of(region.limit).number + 63) / 64; }

  Address start;
  uint32_t shift;
};

class Collector;
struct Common;
class TaskHook;
using Collectors = std::vector<std::unique_ptr<Collector>>;

class Collector {
 public:
  // Classes are named as in a mangled symbol.
  struct Traits {
    binding::CycleKind kind;
    std::string task;
    std::vector<std::string> closures;
    // A concurrent cycle has another task, in whose pause marking ends.
    std::string final_task;
    // If `task` runs several times in a cycle: one that runs once, before it.
    std::string opening_task;
    // For LogMeter, in a concurrent cycle.
    std::string log;
    std::string log_size_flag;
    // For RequestHook, likewise.
    std::string heap;
    // For LogHook, if any.
    std::string log_reader;
    bool defers_strings = false;
    // HotSpot must mark hashed and locked objects itself.
    bool saves_headers = false;
    // And those that reach into another region.
    bool records_crossings = false;
    // Its marking counts the references that lead into each region from another.
    bool counts_references = false;

    bool concurrent() const { return !final_task.empty(); }
  };

  // A task's own `work` method, bound to the task and to a worker.
  using Work = std::function<void()>;

  // Those of the JVM's collector. Changes nothing, and throws Unserved if there is none.
  static Collectors AllOf(const Jvm& jvm);

  virtual ~Collector() = default;

  const Traits& traits() const { return traits_; }

  // For what it offloads besides marking.
  virtual void AddHooks(Common&, std::vector<TaskHook>&) {}

  // Runs a worker's part of the opening task.
  virtual void Open(const Work& work) { work(); }

  // These may throw Unserved. A cycle calls them in order, as far as it needs, on one thread and
  // with safepoints held off.

  // Called for every cycle, before anything that can fail.
  virtual void NoteCycle() noexcept {}
  virtual Terminator TerminatorOf(Address task, const Terminators& terminators) = 0;
  virtual Regions Survey(Address task, const Terminators& terminators) = 0;
  virtual std::unique_ptr<Bitmap> FindBitmap(const Classes& classes) = 0;
  virtual void NoteOffload(const Regions&, const Classes&) {}
  // Before the first AddLive. `object` is marked, and as high in the heap as any at hand.
  // False if this object cannot show where the counts are.
  virtual bool FindLiveCounts(Address closure, Address object) = 0;

  // Workers call these at the same time. They do not fail.

  // Whether the closure is marking strongly, and not on behalf of a finalizer.
  virtual bool IsStrong(Address /*closure*/) const { return true; }
  virtual void AddLive(uint32_t worker, std::span<LiveBytes> live) = 0;
  virtual void AddReferences(size_t /*region*/, uint64_t /*count*/) {}
  // HotSpot's marking loop, until all workers' queues are empty.
  virtual void Drain(uint32_t /*worker*/, const Terminator&, const Work& work) { work(); }
  // Whether a region has been freed since Survey.
  virtual bool WasFreed(size_t /*index*/, const Region&) const { return false; }

  // These need no safepoints held off, and stay true until the task ends.

  // HotSpot wants its workers back, and will finish the marking in a pause.
  virtual bool Cancelled() const { return false; }
  // Another collection has replaced this one, and objects may have moved.
  virtual bool Superseded() const { return false; }

 protected:
  explicit Collector(Traits traits) : traits_(std::move(traits)) {}

 private:
  Traits traits_;
};

}  // namespace gcoffload::hotspot
