// Tracking writes keeps the heap on a GPU, and costs the program a fault for each page that it
// writes. So it lasts only while cycles go to one.
#pragma once

#include "client/bindings/hotspot/java_heap.h"

namespace gcoffload::hotspot {

class GpuTracking {
 public:
  GpuTracking(JavaHeap& heap, const Jvm& jvm) : heap_(heap), jvm_(jvm) {}

  void NoteCycle(bool used_gpu);
  bool IsWanted();

  // These need the heap's lock.
  void SplitHugePages(Extent extent);
  void RestoreHugePages();

 private:
  JavaHeap& heap_;
  const Jvm& jvm_;
  uint32_t cycles_left_ = 0;
  std::optional<bool> kernel_tracks_;
  std::vector<bool> split_;  // by chunk
};

}  // namespace gcoffload::hotspot
