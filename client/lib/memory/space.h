// One space in the VM's process: its memory, its marks, and the tables that say what is where.
#pragma once

#include <gcoffload.h>

#include "client/lib/memory/card_table.h"
#include "client/lib/memory/write_tracker.h"
#include "kernels/model/bits.h"
#include "shm/heap_image.h"
#include "shm/page_vector.h"
#include "shm/pages.h"

namespace gcoffload::client {

class Space {
 public:
  Space() = default;
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;
  ~Space();

  // Checks `desc`, and returns the addresses that it asks for; none if the library is to choose.
  static Status Requested(const gco_space_desc& desc, AddressRange& addresses);
  Status Create(const gco_space_desc& desc, bool shared);

  Status Commit(VmAddress address, uint64_t size) { return Use(address, size, true); }
  Status Decommit(VmAddress address, uint64_t size) { return Vacate(address, size, true); }
  Status SetInUse(VmAddress address, uint64_t size, bool in_use);
  // Decommit leaves this for later. A concurrent cycle must not lose a mark that the daemon has:
  // the daemon would never send it again.
  void ClearMarksOfDecommitted();
  Status SetSpan(VmAddress address, uint64_t size, uint32_t block_class);
  Status AddDisplacement(uint32_t displacement);

  Status Unshare();
  // Gets a segment ready for Share. Calls malloc.
  Status Stage();
  bool staged() const { return static_cast<bool>(staged_.shared); }
  Status Share();
  // A child must not copy its heap into the segment that its parent has staged.
  void DropStaged() { staged_ = {}; }

  // As for a Heap.
  void BeginWatching(bool may_remap);
  [[nodiscard]] bool TakeWrites(std::span<const format::BlockClass> classes,
                                PageVector<AddressRange>& written);
  void StopWatching(bool may_remap);
  uint64_t revision() const { return revision_; }

  const CardTable& cards() const { return cards_; }
  Status CheckInside(VmAddress address, uint64_t size) const;

  bool IsMarked(VmAddress object) const {
    const uint64_t granule = (object - format_.base) >> format_.granule_shift;
    return (marks()[granule / 64] >> (granule % 64) & 1) != 0;
  }

  SpaceImage image() const;
  gco_space_info info() const;
  AddressRange addresses() const { return {format_.base, format_.size}; }
  const format::Space& format() const { return format_; }
  uint64_t* marks() const { return marks_.get<uint64_t>(); }
  uint64_t committed_bytes() const { return committed_pages_ * PageSize(); }
  bool shared() const { return shared_; }
  const Descriptor& descriptor() const { return backing_.read_only; }

 private:
  struct Backing {
    Descriptor read_only;
    Pages shared;  // until it is moved to the space's addresses
    Pages spare;   // private and untouched
  };

  std::byte* base() const { return reinterpret_cast<std::byte*>(Raw(format_.base)); }
  format::Block* blocks() const { return blocks_.get<format::Block>(); }
  // Nothing past this has ever been committed.
  uint64_t extent() const { return std::min(chunks_.size() * format::kChunkSize, format_.size); }
  bool borrowed() const { return memory_ == GCO_MEMORY_BORROWED; }
  bool OwnsHugePages() const {
    return memory_ <= GCO_MEMORY_RESERVED && huge_pages_ && !lazy_ && shared_;
  }
  void MapThroughSmallEntries(uint64_t offset, uint64_t size) const;
  bool FindPagesWithSlots(std::span<const format::BlockClass> classes, uint64_t offset,
                          uint64_t size);
  Status Describe(const gco_space_desc& desc);
  Status Adopt(const gco_space_desc& desc);
  Status MapMemory(const gco_space_desc& desc, bool shared);
  Status NewBacking(uint32_t memory, Backing& backing) const;
  void TakeNewIdentity();
  Status Back(std::byte* mapping, uint64_t offset, uint64_t size) const;
  Status TakePages(uint64_t offset, uint64_t size) const;
  Status CopyCommitted(std::byte* to) const;
  void SetDumped(uint64_t first_chunk, uint64_t end_chunk, bool dumped) const;
  void DumpOnlyCommitted() const;
  Status Use(VmAddress address, uint64_t size, bool pages_change);
  Status Vacate(VmAddress address, uint64_t size, bool pages_change);
  void NoteNewPages(uint64_t offset, uint64_t size);
  void SetCommitted(uint64_t offset, uint64_t size, bool committed);
  void FreeSpanAt(uint64_t block);

  // Calls visit(offset, size) for each run of pages in that state, until one fails.
  template <typename Visit>
  Status ForEachRun(uint64_t begin, uint64_t end, bool committed, Visit visit) const;

  format::Space format_{};
  gco_memory memory_ = GCO_MEMORY_ADOPT;  // until there is a mapping to undo
  bool huge_pages_ = false;
  bool lazy_ = false;
  bool shared_ = false;
  Backing backing_;
  Backing staged_;
  Pages marks_;
  CardTable cards_;
  bool tracks_writes_ = false;  // through the kernel
  bool watched_ = false;
  WriteTracker tracker_;
  PageVector<AddressRange> pages_with_slots_;
  uint64_t revision_ = 0;
  // Offsets around the pages whose marks are not cleared yet.
  uint64_t decommitted_begin_ = UINT64_MAX;
  uint64_t decommitted_end_ = 0;
  Pages page_bits_;  // which pages are committed
  uint64_t committed_pages_ = 0;
  PageVector<format::Chunk> chunks_;
  Pages blocks_;  // or bounds, which have the same size
};

template <typename Visit>
Status Space::ForEachRun(uint64_t begin, uint64_t end, bool committed, Visit visit) const {
  const uint64_t page = PageSize();
  const auto next = [&](uint64_t offset, bool state) {
    for (uint64_t index = offset / page; index * page < end; index = RoundUp(index + 1, 64)) {
      const uint64_t word = page_bits_.get<uint64_t>()[index / 64];
      const uint64_t ahead = (state ? word : ~word) >> index % 64;
      if (ahead != 0) return std::min((index + LowestBit(ahead)) * page, end);
    }
    return end;
  };
  while ((begin = next(begin, committed)) < end) {
    const uint64_t stop = next(begin, !committed);
    GCO_RETURN_IF_ERROR(visit(begin, stop - begin));
    begin = stop;
  }
  return {};
}

}  // namespace gcoffload::client
