// Gives huge pages to the parts of the heap file that are in memory anyway.
//
// Many hosts do that unasked for private memory, and almost none for shared memory, so without this
// sharing a heap would slow the program. It also spares the daemon most of its page faults and TLB
// misses. A thread of its own does the copying, so no pause includes it.
#pragma once

#include <atomic>
#include <vector>

#include "client/bindings/hotspot/jvm/jvm.h"
#include "shm/descriptor.h"

namespace gcoffload::hotspot {

// Never destroyed: its thread goes on while the process exits.
class HugePages {
 public:
  HugePages(Extent heap, const Descriptor& file);

  // HotSpot has mapped these bytes anew.
  void Forget(Extent extent);
  // The daemon is going to read the heap.
  void Hurry() { hurried_ = true; }

 private:
  void Watch();
  // False if some chunk was busy, and is worth another try.
  bool CollapseFullChunks();

  const Extent heap_;
  const Descriptor& file_;
  std::atomic<bool> hurried_ = false;
  std::vector<std::atomic<bool>> asked_;  // by chunk; a stale value costs only speed
};

}  // namespace gcoffload::hotspot
