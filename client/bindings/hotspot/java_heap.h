// Keeps the Java heap in a SharedHeap, by following libjvm's calls of mmap on it.
//
// HotSpot reserves the heap once, commits a part by mapping writable pages over it, and gives a
// part back by mapping inaccessible ones.
#pragma once

#include "client/bindings/common/shared_heap.h"
#include "client/bindings/hotspot/jvm/hooks.h"

namespace gcoffload::hotspot {

// Never destroyed: GC threads go on while the process exits.
class JavaHeap : public binding::SharedHeap {
 public:
  explicit JavaHeap(const Jvm& jvm) : SharedHeap("java-heap"), jvm_(jvm) {}

  void Install();

 private:
  static void* Map(void* address, size_t size, int protection, int flags, int file, off_t offset);

  const Jvm& jvm_;
  MmapHook hook_{jvm_.libjvm(), Map};
};

}  // namespace gcoffload::hotspot
