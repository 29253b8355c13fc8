// --verify. The daemon marks and libgc finishes, exactly as in production. Then all is wound back,
// libgc marks again by itself, and the two results are compared. The program gets the second.
//
// libgc has no hook between finishing and sweeping from which it could mark again. So an entry for
// a mark procedure of the adapter's goes under what was handed back, and libgc is told that its
// stack overflowed. It then empties the stack on one thread, and so reaches that entry last.
#pragma once

#include "client/bindings/libgc/block_map.h"

namespace gcoffload::libgc {

class SecondMark {
 public:
  SecondMark(const Layout& layout, const Arena& arena, const BlockMap& blocks)
      : layout_(layout), arena_(arena), blocks_(blocks) {}

  // Before the offload. False when out of memory.
  bool RememberStart();
  // After a successful one.
  void Arm();
  // From that mark procedure; returns the stack's new top.
  StackEntry* Rewind();

  bool rewound() const { return rewound_; }
  // At the end of libgc's own mark.
  uint64_t CountLostMarks(uintptr_t& first_lost);

 private:
  bool FreezeRoots();

  const Layout& layout_;
  const Arena& arena_;
  const BlockMap& blocks_;
  PageVector<uintptr_t> frozen_roots_;
  PageVector<StackEntry> first_entries_;
  PageVector<uint64_t> first_marks_;
  PageVector<uint64_t> offloaded_marks_;
  bool rewound_ = false;
};

}  // namespace gcoffload::libgc
