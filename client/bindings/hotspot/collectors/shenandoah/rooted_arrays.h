// Sends a long array that a root points at through the barrier's log, where LogHook can get it.
//
// A mutator that scans its own stack does the same with every object there. So each way in which a
// cycle can end reads the log, or starts again from the roots.
#pragma once

#include "client/bindings/hotspot/collectors/collector.h"

namespace gcoffload::hotspot {

// A JVM has one at most.
class RootedArrays {
 public:
  RootedArrays(const Jvm& jvm, const Collector::Traits& traits);

  // Once the closure's ScanTable exists, which looks for the original methods. A second call does
  // nothing.
  void Install(const Classes& classes);
  // `work` is a worker's part of the concurrent scan of the roots.
  static void DivertDuring(const Collector::Work& work);

 private:
  template <typename Word>
  static void Visit(Address closure, Address slot);
  void Log(Address array) const;

  const Libjvm& libjvm_;
  const Address barriers_;
  const Libjvm::Types log_type_;
  // The root closure's methods, for compressed slots and for wide ones.
  const std::array<Address*, 2> slots_;
  const std::array<Address, 2> methods_{*slots_[0], *slots_[1]};
  void (*const make_queue_)(void* queue, Address log) =
      libjvm_.Function<void(void*, Address)>("_ZN13SATBMarkQueueC1EP16SATBMarkQueueSet");
  void (*const enqueue_)(Address log, void* queue, Address object) =
      libjvm_.Function<void(Address, void*, Address)>(
          "_ZN16SATBMarkQueueSet20enqueue_known_activeER13SATBMarkQueueP7oopDesc");
  void (*const flush_)(Address log, void* queue) =
      libjvm_.Function<void(Address, void*)>("_ZN16SATBMarkQueueSet11flush_queueER13SATBMarkQueue");
  const Classes* classes_ = nullptr;
  Address log_ = 0;
};

}  // namespace gcoffload::hotspot
