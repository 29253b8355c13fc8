// Where the agent gets control. Finding a hook changes nothing, so all can be checked before any
// is installed. An installed one stays for the life of the process.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>

#include "client/bindings/hotspot/collectors/collector.h"

namespace gcoffload::hotspot {

// Runs in place of a GC task's `work` method, on each of its workers.
class TaskHook {
 public:
  using Handler = std::function<void(Address task, uint32_t worker, const Collector::Work& work)>;

  TaskHook(const Libjvm& libjvm, const std::string& task_class, Handler handler);
  void Install();

 private:
  const Libjvm& libjvm_;
  Address vtable_;
  Address* slot_;
  Handler handler_;
};

// Runs in place of libjvm's calls of mmap, and no one else's.
class MmapHook {
 public:
  using Handler = void*(void* address, size_t size, int protection, int flags, int file,
                        off_t offset);

  MmapHook(const Libjvm& libjvm, Handler* handler);
  void Install();

 private:
  const Libjvm& libjvm_;
  std::vector<Address*> slots_;
  Handler* handler_;
};

// Counts the threads that have asked for a collection, as System.gc() does, and wait for its end.
class RequestHook {
 public:
  RequestHook(const Libjvm& libjvm, const std::string& heap_class);
  void Install();

  static bool AnyThreadWaits();

 private:
  const Libjvm& libjvm_;
  Address* slot_;
};

// Reports the length of each collector's pause, young ones too. JVMTI has events for that, but a
// JVMTI environment slows virtual threads down.
void TimePauses(const Libjvm& libjvm, std::function<void(std::chrono::nanoseconds)> report);

}  // namespace gcoffload::hotspot
