// Translates between libgc's block headers and the space's spans and marks.
//
// Blocks are described before the world stops, with libgc's lock held until the mark has ended.
// Meanwhile the program's threads run. This is all that they can do in libgc 8.2 without the lock:
//
//   GC_realloc                     rounds a large object's size up to whole blocks, and then stores
//                                  the descriptor to match. A stale length would leave the new tail
//                                  unscanned. Refresh compares both, for every large object.
//   GC_set_all_interior_pointers   stores its flag before it takes the lock. The adapter asks for
//                                  the flag again in the pause.
//   GC_generic_malloc_many         builds a free list in a block whose header is complete, and
//                                  libgc waits for that to end before it announces the stop.
//   allocating from a thread's     takes an object of a block that is in use already. Descriptors
//   own free list                  kept in objects are read only in the pause, as marks are.
//   madvise                        may discard pages. Refresh tells the library.
//
// Every other store to a header's size, descriptor, kind or flags is in allchblk.c or
// GC_add_to_heap, and every store to the displacements in obj_map.c, all under the lock.
#pragma once

#include "client/bindings/libgc/arena_space.h"
#include "client/bindings/libgc/libgc.h"
#include "shm/address_map.h"
#include "shm/sparse_array.h"

namespace gcoffload::libgc {

class BlockMap {
 public:
  BlockMap(const Layout& layout, Arena& arena, const ArenaSpace& arena_space)
      : layout_(layout), arena_(arena), arena_space_(arena_space) {}

  // These return why the daemon cannot mark, or kNoReason. After a failure the map is of no
  // more use. Refresh comes in the pause, with the arena locked.
  Reason Describe() { return Walk(false); }
  // If libgc has finished no collection since Describe. Only a collection frees a block of small
  // objects, so those that are known need no second look.
  Reason DescribeChanges() { return Walk(true); }
  Reason Refresh();

  size_t blocks() const { return blocks_; }
  // Null unless the block holds small objects. Such a header stays valid until a collection ends.
  Header* SmallHeader(size_t block) const {
    return spans_[block].small ? spans_[block].header : nullptr;
  }
  uint64_t SpanBytes(size_t block) const { return spans_[block].granules * kGranule; }
  // These take any address. New is what only DescribeChanges has seen.
  bool HasSmallObjects(uintptr_t address) const {
    return BlockOf(address) < blocks_ && spans_[BlockOf(address)].small;
  }
  bool HasNewSmallObjects(uintptr_t address) const {
    return HasSmallObjects(address) && spans_[BlockOf(address)].is_new;
  }
  // Calls visit(header, block), with libgc's lock held since the last description.
  template <typename Visit>
  void ForEachLargeObject(Visit visit) const {
    for (const LargeObject& object : large_objects_)
      visit(*object.header, BlockOf(object.header->block));
  }

  // Of an object's first block.
  const Header& HeaderOf(uintptr_t address) const { return *spans_[BlockOf(address)].header; }
  // Whether the daemon may be asked to read these bytes.
  bool IsCommitted(uintptr_t address, uintptr_t size) const;
  // What libgc pushes before any other root, at most.
  uint64_t uncollectable_words() const { return uncollectable_words_; }
  uint64_t uncollectable_objects() const { return uncollectable_objects_; }
  // DescribeChanges only adds to these. libgc scans even the unmarked objects of the second sort.
  std::span<const size_t> small_uncollectable_blocks() const { return small_uncollectable_blocks_; }
  bool has_unconditional_blocks() const { return has_unconditional_blocks_; }

  // A huge object without pointers may be mostly untouched, and the daemon refuses a heap that is.
  // So it hears of the first block alone, and pointers to the others come back as near misses.
  static bool IsShortened(const Header& header);

  // These take bitmaps laid out as the space's.
  size_t mark_words() const { return blocks_ * kMarkWordsInBlock; }
  void AddHeaderMarksTo(uint64_t* marks) const;
  void AddToHeaders(const uint64_t* marks) const;
  void ClearHeaders() const;
  uint64_t CountHeaderMarks() const;

 private:
  // As the library has been told. All zero unless a span starts at the block.
  struct Span {
    Header* header;
    uint64_t granules : 46;
    bool small : 1;
    bool is_new : 1;
    uint64_t block_class : 16;
  };
  struct LargeObject {
    Header* header;
    uintptr_t size;
    uintptr_t descriptor;
  };
  struct Chunk {
    bool in_use;
    bool committed;
  };

  size_t BlockOf(uintptr_t address) const { return (address - base_) / kBlockSize; }
  Reason Walk(bool only_changes);
  Reason Add(Header& header);
  uint32_t ClassOf(const Header& header);
  void FreeSpans(size_t first, size_t end);
  bool SetSpan(Header& header);
  template <typename Visit>
  void ForEachBlock(Visit visit) const;

  const Layout& layout_;
  Arena& arena_;
  const ArenaSpace& arena_space_;
  const uintptr_t base_ = Raw(arena_.addresses().begin);
  SparseArray<Span> spans_;  // for each block of the space
  size_t blocks_ = 0;        // that the arena has
  PageVector<LargeObject> large_objects_;
  PageVector<Chunk> chunks_;
  AddressMap classes_;
  AddressMap bitmap_numbers_;
  bool only_changes_ = false;
  size_t described_ = 0;  // the block after the last span set
  uint64_t uncollectable_words_ = 0;
  uint64_t uncollectable_objects_ = 0;
  PageVector<size_t> small_uncollectable_blocks_;
  bool has_unconditional_blocks_ = false;
};

}  // namespace gcoffload::libgc
