// The one range of addresses from which libgc gets all of its memory.
//
// It starts as ordinary private memory, and most programs never see anything else. It takes no more
// address space than libgc has asked for: it grows in place, far from where the kernel maps.
//
// To be offloaded, its pages move into a memfd. Shared memory differs from private memory, so:
//   mprotect        is recorded, and applied again after each move
//   MADV_DONTNEED   punches a hole, so the pages read as zero and take no memory
//   a fork          first moves the pages back, after which the kernel does all as usual
//   other remapping first moves them back, for good
// A move goes a piece at a time, with all other threads parked, and frees each piece that it has
// copied. So no write is lost, and the heap is never held twice. Untouched pages stay untouched.
// A move into the file may stop between pieces and go on later; a move back never does.
//
// Where the threads cannot be parked, a fork maps the memfd copy-on-write instead. That is as safe,
// but pages written later take memory twice, and the arena is not shared again.
#pragma once

#include <atomic>
#include <csignal>
#include <mutex>

#include "shm/deadline.h"
#include "shm/page_vector.h"
#include "shm/touched_pages.h"

namespace gcoffload::libgc {

class Arena {
 public:
  // Keeps the arena as it is. Signals are blocked meanwhile, so libgc never suspends the holder,
  // and a signal handler may call mprotect. Its holder may take it again.
  class Lock {
   public:
    explicit Lock(Arena& arena);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    Arena& arena_;
    sigset_t signals_;
  };

  // Null if it cannot grow.
  void* Grow(uint64_t size, int protection = PROT_READ | PROT_WRITE);
  void* GrowAsBefore(uint64_t size) { return Grow(size, last_protection_); }

  // Whether a call on these bytes must come here. Takes no lock.
  bool Watches(const void* address, uint64_t size) const;
  // These stand in for mprotect, and for madvise that frees pages.
  int Protect(void* address, uint64_t size, int protection);
  int Discard(void* address, uint64_t size, int advice);

  // Moves a piece at least. If the deadline comes first, it succeeds and is not yet shared().
  Status Share(Deadline deadline = Deadline::max());
  void Unshare();
  // Unshares it for good.
  void Retire();

  void BeforeFork();
  void AfterForkInParent();
  void AfterForkInChild();

  // Gives huge pages to chunks that are resident anyway. It goes on where it left off, and returns
  // false if the deadline came first.
  bool UseHugePages(Deadline deadline);
  // Makes all of the chunk resident.
  void MakeHuge(size_t chunk);
  // Before it is shared. The kernel tracks writes by page table entry, so this has huge pages
  // mapped through small entries; the daemon's own entries stay huge.
  void UseSmallEntries() { small_entries_ = true; }

  AddressRange used() const { return {VmAddress{base_.load()}, size_}; }
  bool shared() const { return shared_; }
  // From the start.
  uint64_t shared_bytes() const { return shared_bytes_; }
  bool retired() const { return retired_; }
  bool copy_on_write() const { return copy_on_write_; }
  // Changes when a connection to the daemon, or its view of the file, must be made anew.
  uint64_t epoch() const { return epoch_; }

  // These need the lock.
  const Descriptor& file() const { return file_; }
  uint64_t capacity() const { return capacity_; }
  bool IsHuge(size_t chunk) const { return chunks_[chunk].huge; }
  // Whether pages of the chunk have been discarded since the last call.
  bool TakeDiscarded(size_t chunk) { return std::exchange(chunks_[chunk].discarded, false); }

 private:
  struct Chunk {
    bool huge;
    bool discarded;
  };

  std::byte* At(uint64_t offset) const { return reinterpret_cast<std::byte*>(base_ + offset); }
  bool Holds(const void* address, uint64_t size) const;
  bool MapMore(uint64_t size, int protection);
  Status MakeRoomInFile(uint64_t size);
  bool RecordProtection(uint64_t offset, uint64_t size, int protection);
  bool RestoreProtection(uint64_t offset, uint64_t size) const;
  uint64_t PieceSize() const;
  Status MovePiece(uint64_t offset, uint64_t size, bool into_file, TouchedPages& touched);
  Status MoveIntoFile(Deadline deadline);
  Status MoveOutOfFile();
  void MapFileCopyOnWrite();
  void MapThroughSmallEntries(uint64_t offset, uint64_t size) const;

  std::recursive_mutex mutex_;
  // Written under the lock. They are atomic for readers without it, who need no other order.
  std::atomic<uintptr_t> base_ = 0;
  std::atomic<uint64_t> size_ = 0;
  std::atomic<uint64_t> shared_bytes_ = 0;
  std::atomic<bool> shared_ = false;  // all of it, and so what it grows by
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<int> last_protection_ = PROT_READ | PROT_WRITE;
  std::atomic<bool> retired_ = false;
  std::atomic<bool> copy_on_write_ = false;

  bool small_entries_ = false;
  uint32_t forks_under_way_ = 0;
  Descriptor file_;
  uint64_t capacity_ = 0;
  PageVector<Chunk> chunks_;
  size_t next_huge_ = 0;             // the chunk at which UseHugePages goes on
  PageVector<uint8_t> protections_;  // of each page, XOR the usual; may stop short
};

}  // namespace gcoffload::libgc
