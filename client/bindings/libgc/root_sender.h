// Turns entries of libgc's mark stack into the daemon's roots, a batch at a time. A root takes
// memory in three places, so a program with a gigabyte of them must not send them all at once.
#pragma once

#include <array>

#include "client/bindings/libgc/block_map.h"

namespace gcoffload::libgc {

class RootSender {
 public:
  // Without `batches`, all roots go into one closure.
  RootSender(const ArenaSpace& arena_space, const BlockMap& blocks, bool batches)
      : arena_space_(arena_space), blocks_(blocks), batch_(batches ? kBatch : SIZE_MAX) {}

  // Takes an entry with a length or a bitmap. False if the batch is full: then the entry is what
  // is left of it.
  bool Send(StackEntry& entry);
  // Never refused.
  void SendObject(uintptr_t object);
  // Before each closure.
  void EndBatch();

 private:
  static constexpr size_t kBatch = 1 << 16;

  gco_roots* roots();
  void SendWord(uintptr_t word);

  const ArenaSpace& arena_space_;
  const BlockMap& blocks_;
  const size_t batch_;
  const AddressRange space_ = arena_space_.addresses();
  gco_roots* roots_ = nullptr;
  size_t sent_ = 0;
  std::array<uintptr_t, 256> recent_{};  // tables of roots repeat themselves
};

}  // namespace gcoffload::libgc
