// A runtime's heap in a memfd, behaving as the private memory that the runtime asked for.
//
// It is shared from its first page, so a program that never forks never has a page moved.
//
//   mprotect        needs nothing, but is recorded for a move
//   MADV_DONTNEED   punches a hole, so the pages read as zero and take no memory
//   a mapping laid  is found in the kernel's list before the daemon is trusted, and ends sharing
//   over it
//   a core dump     first has the holes excluded, as dumping would fill them
//   fork            first makes the heap private, after which the kernel does all as usual
//   an unseen fork  has no heap in the child, so that cannot write its parent's
//
// Becoming private stops no thread. A private mapping of the file replaces the shared one in one
// step, which freezes the file. Then the kernel copies each page, as for a write, and the file's
// copy is freed. So no write is lost, and the heap is never held twice.
//
// That would leave pinned or locked pages behind. Where there may be any, the heap stays as it is
// and a child gets a copy, made in the fork once the program's handlers have taken their locks.
//
// Sharing again does need all other threads held still, and no pinned pages. It goes a piece at a
// time, and is never more than an attempt: the runtime's own collector marks until it succeeds.
//
// Nothing here calls malloc. A process has one.
#pragma once

#include <atomic>
#include <csignal>
#include <mutex>

#include "client/bindings/common/heap_file.h"
#include "client/bindings/common/page_runs.h"
#include "client/bindings/common/reason.h"
#include "client/bindings/common/this_process.h"
#include "shm/deadline.h"

namespace gcoffload::binding {

class SharedHeap {
 public:
  // Keeps the heap as it is. Signals are blocked meanwhile, so a collector never suspends the
  // holder, and a signal handler may call mprotect. Its holder may take it again.
  class Lock {
   public:
    explicit Lock(SharedHeap& heap);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    SharedHeap& heap_;
    sigset_t signals_;
  };

  // `name` is the file's, as /proc shows it.
  explicit SharedHeap(const char* name) : name_(name) {}

  // Once, before all else. A heap that reserves nothing grows by what is added at its end.
  void Place(uintptr_t base, uint64_t reserved);
  // The runtime has just mapped these private pages, and not used them. If they come from a file,
  // their bytes must be kept.
  void Add(void* address, uint64_t size, int protection, bool keep_bytes = false);
  // It has given them back, by mapping inaccessible ones in their place.
  void Remove(void* address, uint64_t size);

  // Whether a call on these bytes must come here. Takes no lock.
  bool Watches(const void* address, uint64_t size) const;
  // These stand in for mprotect, and for madvise that frees pages.
  int Protect(void* address, uint64_t size, int protection);
  int Discard(void* address, uint64_t size, int advice);

  // Moves a piece at least; kNotShared if the deadline comes before the last. After any other
  // failure it does not try again for a while.
  Reason Share(Deadline deadline = Deadline::max());
  // Whether offloading would have saved as much by now as sharing costs. As in renting skis: how
  // long the program will go on, or when it will fork again, is unknown, and paying once the rent
  // has come to the price never costs over twice the best choice.
  bool IsWorthSharing(std::chrono::duration<double> missed);
  // Why the file is not the whole heap, by the kernel's own list.
  Reason Vouch();
  // Whether bytes may reach the heap that no tracking of its page tables sees.
  bool MayBePinned();
  void Unshare();
  // Unshares it for good.
  void Retire(Reason reason);

  // Returns whether the heap had to move or be copied. A child that will only exec needs neither.
  bool BeforeFork(bool only_to_exec = false);
  void AfterForkInParent();
  void AfterForkInChild();

  // Call this now and then while the heap is private. Touching a new page of a private view also
  // puts a page of zeros in the file, and this frees those.
  void Tidy();

  // Gives huge pages to chunks that are resident anyway. It goes on where it left off, and returns
  // false if the deadline came first.
  bool UseHugePages(Deadline deadline);
  // Makes all of the chunk resident.
  void MakeHuge(size_t chunk);
  // Before it is placed. The kernel tracks writes by page table entry, so this has huge pages
  // mapped through small entries; the daemon's own entries stay huge.
  void UseSmallEntries() { small_entries_ = true; }

  AddressRange addresses() const { return {VmAddress{base_.load()}, size_}; }
  bool shared() const { return shared_; }
  Reason retired() const { return retired_; }
  Reason why_not_shared() const { return retired_ != kNoReason ? retired_ : last_failure_; }
  // Changes when a connection to the daemon, or its view of the file, must be made anew.
  uint64_t epoch() const { return epoch_; }

  // These need the lock.
  const HeapFile& file() const { return file_; }
  bool IsInFile(const void* address, uint64_t size) const {
    return runs_.ForEach(OffsetOf(address), OffsetOf(address) + size,
                         [](const PageRun& run) { return run.backing == Backing::kShared; });
  }
  bool IsHuge(size_t chunk) const { return chunks_[chunk].huge; }
  // Whether pages of the chunk have been discarded since the last call.
  bool TakeDiscarded(size_t chunk) { return std::exchange(chunks_[chunk].discarded, false); }

 private:
  struct Chunk {
    bool huge;
    bool discarded;
  };
  struct Snapshot;

  std::byte* At(uint64_t offset) const { return reinterpret_cast<std::byte*>(base_ + offset); }
  uint64_t OffsetOf(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - base_;
  }
  bool Holds(const void* address, uint64_t size) const;
  uint64_t PrivateBytes() const;
  bool MakeRoomInFile();
  void NoteDiscarded(uint64_t offset, uint64_t size);
  bool Survey();
  bool Matches(const PageRun& run, const MemoryMap::Entry& entry) const;

  // In moves.cc.
  template <typename Visit>
  bool ForEachPiece(Visit visit);
  Pages MapFor(const PageRun& piece) const;
  bool MoveIn(const PageRun& piece, Pages& filled);
  Reason MoveAllIn(Deadline deadline);
  bool MoveOutAlone(const PageRun& piece);
  bool MoveOutBesideThreads(const PageRun& piece);
  void WakeWaiters() const;
  bool MoveOut();
  bool CopyOut(const PageRun& piece, std::byte* to) const;
  bool TakeSnapshot(Snapshot& snapshot);

  // In huge_pages.cc.
  bool IsNearlyResident(size_t chunk);
  bool MakeHugeInFile(uint64_t offset) const;

  // In core_dumps.cc.
  void GuardCoreDumps();
  static void OnFatalSignal(int number, siginfo_t* info, void* context);

  const char* const name_;
  std::recursive_mutex mutex_;
  // Written under the lock. They are atomic for readers without it, who need no other order.
  std::atomic<uintptr_t> base_ = 0;
  std::atomic<uint64_t> size_ = 0;
  std::atomic<bool> shared_ = false;  // all of it, and so what it grows by
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<Reason> retired_ = kNoReason;
  std::atomic<Reason> last_failure_ = kNotShared;
  std::atomic<bool> has_views_ = false;

  bool grows_ = false;
  bool small_entries_ = false;
  bool guards_core_dumps_ = false;
  uint32_t forks_under_way_ = 0;
  HeapFile file_;
  HeapFile viewed_file_;
  Clock::time_point next_tidying_;
  Clock::time_point next_sharing_;  // after a failure

  MemoryMap map_;
  PageRuns runs_;
  PageVector<Chunk> chunks_;
  size_t next_huge_ = 0;  // the chunk at which UseHugePages goes on
  uint64_t resident_until_ =
      0;  // from that chunk on, the file is known to have no hole before this
};

}  // namespace gcoffload::binding
