// Moves a SharedHeap out of its file for a fork, and into a new one afterwards.
#include <sys/single_threaded.h>

#include "client/bindings/common/blocked_call.h"
#include "client/bindings/common/held_threads.h"
#include "client/bindings/common/sandbox.h"
#include "client/bindings/common/shared_heap.h"
#include "client/bindings/common/system_calls.h"
#include "shm/touched_pages.h"

namespace gcoffload::binding {
namespace {

using format::kChunkSize;

constexpr int kWritable = PROT_READ | PROT_WRITE;
// Each piece may stay a mapping of its own, and is held twice while it moves.
constexpr uint64_t kMostPieces = 1024;
// Failed attempts to share take no more than this share of the time.
constexpr int kFailureShare = 100;

// With any other model, a thread's first access calls malloc.
[[gnu::tls_model("initial-exec")]] constinit thread_local void* forks_snapshot = nullptr;

// Calls visit(offset, pages) for each chunk.
template <typename Visit>
bool ForEachTouched(TouchedPages& touched, const std::byte* from, uint64_t size, Visit visit) {
  for (uint64_t done = 0; done < size; done += kChunkSize) {
    if (!visit(done, touched.Find(from + done, std::min(kChunkSize, size - done)))) return false;
  }
  return true;
}

bool Replace(void* target, void* pages, const PageRun& run) {
  return kernel::Protect(pages, run.size(), run.protection) == 0 &&
         kernel::Move(pages, run.size(), target);
}

bool RunsOn(AddressRange addresses) {
  return addresses.Contains(VmAddress{reinterpret_cast<uintptr_t>(__builtin_frame_address(0))});
}

}  // namespace

// On pages of its own, from BeforeFork to the end of the fork.
struct SharedHeap::Snapshot {
  Pages self;
  Pages copy;
  PageRuns runs;
};

template <typename Visit>
bool SharedHeap::ForEachPiece(Visit visit) {
  const uint64_t most = RoundUp(DivideRoundingUp(size_, kMostPieces), kChunkSize);
  for (uint64_t offset = 0; offset < size_;) {
    PageRun piece = runs_.At(offset, size_);
    if (piece.is_heap()) piece.end = std::min(piece.end, (offset / most + 1) * most);
    if (piece.is_heap() && !(runs_.MakeRoom() && visit(piece))) return false;
    offset = piece.end;
  }
  return true;
}

Pages SharedHeap::MapFor(const PageRun& piece) const {
  Pages pages = file_.Map(piece.begin, piece.size());
  if (pages && small_entries_) kernel::Advise(pages.get(), piece.size(), MADV_NOHUGEPAGE);
  return pages;
}

// If it fails, the piece is as it was.
bool SharedHeap::MoveIn(const PageRun& piece, Pages& filled) {
  if (!Replace(At(piece.begin), filled.get(), piece)) return false;
  filled.Release();
  runs_.Set({piece.begin, piece.end, Backing::kShared, piece.protection});
  return true;
}

Reason SharedHeap::MoveAllIn(Deadline deadline) {
  // Before the threads are held, so as not to hold them in vain, and then for certain.
  if (MayBePinned()) return kPinnedPages;
  const HeldThreads held(addresses());
  if (!held) return kUnstoppableThread;
  if (MayBePinned()) return kPinnedPages;
  if (!Survey()) return kDenied;
  if (runs_.Has(Backing::kForeign)) return kHeapRemapped;

  TouchedPages touched;
  bool moved = false;
  Reason reason = kNotShared;
  const auto move = [&](const PageRun& piece) {
    if (piece.backing == Backing::kShared) return true;
    if (std::exchange(moved, true) && Clock::now() >= deadline) return false;
    std::byte* const from = At(piece.begin);
    Pages to = MapFor(piece);
    const auto copy = [&](uint64_t done, const TouchedPages::Set& pages) {
      const uint64_t offset = piece.begin + done;
      if (offset % kChunkSize == 0 && pages.all())
        chunks_[offset / kChunkSize].huge = MakeHugeInFile(offset);
      return TouchedPages::Copy(pages, from + done, to.get() + done).ok();
    };
    if (to && kernel::Protect(from, piece.size(), piece.protection | PROT_READ) == 0 &&
        ForEachTouched(touched, from, piece.size(), copy) && MoveIn(piece, to)) {
      return true;
    }
    reason = ReasonForError(errno);
    kernel::Protect(from, piece.size(), piece.protection);
    file_.Discard(piece.begin, piece.size());
    return false;
  };
  return ForEachPiece(move) ? kNoReason : reason;
}

Reason SharedHeap::Share(Deadline deadline) {
  const Lock lock(*this);
  // A mapping cannot be turned back into a descriptor.
  if (file_ && !file_.descriptor().Intact() && !MoveOut()) return kPinnedPages;
  if (retired_ != kNoReason) return retired_;
  if (shared()) return kNoReason;
  if (forks_under_way_ != 0) return kNotShared;
  const Clock::time_point start = Clock::now();
  if (start < next_sharing_) return last_failure_;
  if (!MakeRoomInFile()) return last_failure_ = ReasonForError(errno);

  const Reason reason = PrivateBytes() != 0 ? MoveAllIn(deadline) : kNoReason;
  if (reason == kHeapRemapped) Retire(reason);
  if (reason != kNoReason && reason != kNotShared) {
    last_failure_ = reason;
    next_sharing_ = start + kFailureShare * (Clock::now() - start);
  }
  if (reason != kNoReason) return reason;
  last_failure_ = kNotShared;
  viewed_file_ = {};
  has_views_ = false;
  shared_ = true;
  GuardCoreDumps();
  return kNoReason;
}

bool SharedHeap::CopyOut(const PageRun& piece, std::byte* to) const {
  const Pages alias =
      (piece.protection & PROT_READ) == 0 ? AliasOf(At(piece.begin), piece.size()) : Pages();
  const std::byte* const from = (piece.protection & PROT_READ) == 0 ? alias.get() : At(piece.begin);
  TouchedPages touched(file_.descriptor(), kernel::Word(from) - piece.begin);
  return from != nullptr &&
         ForEachTouched(touched, from, piece.size(), [&](uint64_t done, auto pages) {
           return TouchedPages::Copy(pages, from + done, to + done).ok();
         });
}

// With no other thread, the piece can become the anonymous memory that it would be natively.
bool SharedHeap::MoveOutAlone(const PageRun& piece) {
  Pages copy = Pages::Map(piece.size());
  if (!copy || !CopyOut(piece, copy.get()) || !Replace(At(piece.begin), copy.get(), piece)) {
    return false;
  }
  copy.Release();
  runs_.Set({piece.begin, piece.end, Backing::kPrivate, piece.protection});
  file_.Discard(piece.begin, piece.size());
  return true;
}

bool SharedHeap::MoveOutBesideThreads(const PageRun& piece) {
  const Pages frozen = AliasOf(At(piece.begin), piece.size());
  Pages view = Pages::Own(file_.TakePrivateView(piece.begin, piece.size()), piece.size());
  if (!frozen || !view) return false;
  TouchedPages touched(file_.descriptor(), kernel::Word(frozen.get()) - piece.begin);
  const auto copy_at = [&](std::byte* address) {
    return ForEachTouched(touched, frozen.get(), piece.size(), [&](uint64_t done, auto pages) {
      return TouchedPages::Touch(pages, address + done).ok();
    });
  };
  // What nobody can write is copied beforehand, so that it is never seen writable.
  const bool writable = (piece.protection & PROT_WRITE) != 0;
  if (kernel::Protect(view.get(), piece.size(), kWritable) != 0 ||
      !(writable || copy_at(view.get())) || !Replace(At(piece.begin), view.get(), piece)) {
    return false;
  }
  view.Release();
  has_views_ = true;
  const bool copied = !writable || copy_at(At(piece.begin));
  const bool emptied = copied && kernel::Advise(frozen.get(), piece.size(), MADV_REMOVE) == 0;
  // Otherwise it goes on reading the frozen file, which is as private.
  runs_.Set(
      {piece.begin, piece.end, emptied ? Backing::kViewed : Backing::kForeign, piece.protection});
  return true;
}

// The kernel knows their futexes by the file, where no later wake would find them. They wait again.
void SharedHeap::WakeWaiters() const {
  for (NumberedEntries threads("/proc/self/task"); const auto thread = threads.Next();) {
    const void* const futex = BlockedCall(*thread).SharedFutex();
    if (Holds(futex, 1)) file_.Wake(OffsetOf(futex));
  }
}

// False if some of the heap is still shared.
bool SharedHeap::MoveOut() {
  if (!file_) return true;
  const bool alone = __libc_single_threaded != 0 && !RunsOn(addresses());
  if (runs_.Has(Backing::kShared)) {
    if (MayBePinned() || file_.IsLocked() || (!alone && MayHaveDirectIo())) return false;
    Survey();
  }
  ++epoch_;
  shared_ = false;
  if (!ForEachPiece([&](const PageRun& piece) {
        if (piece.backing != Backing::kShared) return true;
        return alone ? MoveOutAlone(piece) : MoveOutBesideThreads(piece);
      })) {
    retired_ = ReasonForError(errno);
    has_views_ = true;  // so that calls on what stays in the file still come here
    return false;
  }
  if (!alone) WakeWaiters();
  HeapFile emptied = std::exchange(file_, {});
  if (!alone && !viewed_file_ && !runs_.Has(Backing::kForeign)) viewed_file_ = std::move(emptied);
  NoteDiscarded(0, size_);
  return true;
}

void SharedHeap::Unshare() {
  const Lock lock(*this);
  MoveOut();
}

void SharedHeap::Retire(Reason reason) {
  const Lock lock(*this);
  if (retired_ != kNoReason) return;
  retired_ = reason;
  if (MoveOut()) return;
  ++epoch_;
  shared_ = false;
  has_views_ = true;  // so that calls on what stays in the file still come here
}

bool SharedHeap::TakeSnapshot(Snapshot& snapshot) {
  Survey();
  snapshot.copy = Pages::Map(size_);
  return snapshot.copy && snapshot.runs.Assign(runs_) && ForEachPiece([&](const PageRun& piece) {
           return piece.backing != Backing::kShared ||
                  CopyOut(piece, snapshot.copy.get() + piece.begin);
         });
}

// No lock is kept across the fork, as another handler may wait for a thread that wants it.
bool SharedHeap::BeforeFork(bool only_to_exec) {
  const Lock lock(*this);
  ++forks_under_way_;
  if (only_to_exec || !file_) return false;
  if (MoveOut()) return true;
  Pages pages = Pages::Map(sizeof(Snapshot));
  if (!pages) return true;
  void* const place = pages.get();
  auto* const snapshot = new (place) Snapshot{std::move(pages)};
  if (!TakeSnapshot(*snapshot)) snapshot->copy = {};
  forks_snapshot = snapshot;
  return true;
}

void SharedHeap::AfterForkInParent() {
  const Lock lock(*this);
  --forks_under_way_;
  if (auto* const left = static_cast<Snapshot*>(std::exchange(forks_snapshot, nullptr))) {
    const Snapshot freed = std::move(*left);
  }
}

void SharedHeap::AfterForkInChild() {
  // A thread that the child lacks may have been changing the record.
  const bool torn = !mutex_.try_lock();
  std::construct_at(&mutex_);
  forks_under_way_ = 0;
  auto* const left = static_cast<Snapshot*>(std::exchange(forks_snapshot, nullptr));
  Snapshot snapshot = left != nullptr ? std::move(*left) : Snapshot();
  const bool lacks_pages = file_ && !snapshot.copy;
  if (torn || lacks_pages) retired_ = kNotShared;
  if (torn || lacks_pages) std::construct_at(&runs_);
  if (snapshot.copy) {
    runs_ = std::move(snapshot.runs);
    runs_.ForEach(0, snapshot.copy.size(), [&](const PageRun& run) {
      std::byte* const copy = snapshot.copy.get() + run.begin;
      if (run.backing != Backing::kShared) return true;
      Replace(At(run.begin), copy, run);
      runs_.Set({run.begin, run.end, Backing::kPrivate, run.protection});
      return true;
    });
  }
  ++epoch_;
  shared_ = false;
  file_ = {};
}

}  // namespace gcoffload::binding
