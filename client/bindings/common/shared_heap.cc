// Keeps the record of a SharedHeap equal to what is mapped.
#include "client/bindings/common/shared_heap.h"

#include <bit>

#include "client/bindings/common/system_calls.h"

namespace gcoffload::binding {
namespace {

using format::kChunkSize;

// The file is sparse, but its marks take address space, and outgrowing it means connecting anew.
constexpr uint64_t kLeastGrowingFile = uint64_t{1} << 30;
// For a byte to move into the file, and out again at the next fork.
constexpr std::chrono::duration<double> kBothMoves{1.5e-9};
// Tidying takes no more than this share of the time.
constexpr int kTidyingShare = 100;

}  // namespace

SharedHeap::Lock::Lock(SharedHeap& heap) : heap_(heap) {
  sigset_t all;
  sigfillset(&all);
  // Blocking a fault's signal would turn the program's own handling of it into death.
  for (const int fault : {SIGSEGV, SIGBUS, SIGSYS}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &signals_);
  heap_.mutex_.lock();
}

SharedHeap::Lock::~Lock() {
  const int error = errno;
  heap_.mutex_.unlock();
  pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
  errno = error;
}

void SharedHeap::Place(uintptr_t base, uint64_t reserved) {
  const Lock lock(*this);
  base_ = base;
  size_ = reserved;
  grows_ = reserved == 0;
  if (!chunks_.Resize(DivideRoundingUp(reserved, kChunkSize))) retired_ = kOutOfMemory;
  static_cast<void>(Share());  // the next attempt gives the reason
}

bool SharedHeap::MakeRoomInFile() {
  if (file_ && size_ <= file_.size()) return true;
  const uint64_t size = grows_ ? std::max(kLeastGrowingFile, std::bit_ceil(2 * size_)) : +size_;
  if (shared()) ++epoch_;  // until then, no daemon has seen the file
  return file_ ? file_.Resize(size) : file_.Create(name_, size);
}

void SharedHeap::NoteDiscarded(uint64_t offset, uint64_t size) {
  for (size_t chunk = offset / kChunkSize; chunk * kChunkSize < offset + size; ++chunk) {
    chunks_[chunk] = {.discarded = true};
  }
  resident_until_ = 0;
}

void SharedHeap::Add(void* address, uint64_t size, int protection, bool keep_bytes) {
  const Lock lock(*this);
  const uint64_t offset = OffsetOf(address);
  Remove(address, size);
  const uint64_t end = std::max<uint64_t>(size_, offset + size);
  if (!chunks_.Resize(DivideRoundingUp(end, kChunkSize)) || !runs_.MakeRoom()) {
    return Retire(kOutOfMemory);
  }
  size_ = end;
  const PageRun run{offset, offset + size, Backing::kPrivate, protection};
  runs_.Set(run);
  const bool can_share = shared() && file_.descriptor().Intact() && MakeRoomInFile();
  Pages pages = can_share ? MapFor(run) : Pages();
  if (pages && keep_bytes) std::memcpy(pages.get(), address, size);
  if (pages && MoveIn(run, pages)) return GuardCoreDumps();
  if (shared()) ++epoch_;
  shared_ = false;
  // A later move could not tell which pages of a file's mapping to copy.
  if (keep_bytes) Retire(last_failure_);
}

void SharedHeap::Remove(void* address, uint64_t size) {
  const Lock lock(*this);
  const uint64_t offset = OffsetOf(address);
  if (offset >= size_) return;
  size = std::min(size, size_ - offset);
  runs_.ForEach(offset, offset + size, [&](const PageRun& run) {
    if (run.backing == Backing::kAbsent) return true;
    if (!runs_.MakeRoom()) retired_ = kOutOfMemory;
    if (retired_ == kOutOfMemory) return false;
    runs_.Set({run.begin, run.end, Backing::kAbsent});
    if (run.backing == Backing::kShared && !file_.Discard(run.begin, run.size())) {
      Retire(ReasonForError(errno));
    }
    NoteDiscarded(run.begin, run.size());
    return true;
  });
}

bool SharedHeap::Watches(const void* address, uint64_t size) const {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  return (retired_ == kNoReason || has_views_) && begin < base_ + size_ &&
         (begin >= base_ || size > base_ - begin);
}

bool SharedHeap::Holds(const void* address, uint64_t size) const {
  return OffsetOf(address) < size_ && size <= size_ - OffsetOf(address);
}

int SharedHeap::Protect(void* address, uint64_t size, int protection) {
  const Lock lock(*this);
  const uint64_t offset = OffsetOf(address);
  const auto record = [&](PageRun run) {
    run.protection = protection;
    if (!runs_.MakeRoom()) return false;
    runs_.Set(run);
    return true;
  };
  if (Holds(address, size) && kernel::Protect(address, size, protection) == 0 &&
      runs_.ForEach(offset, offset + RoundUp(size, PageSize()), record)) {
    return 0;
  }
  // It may have been applied in part, or refused only because the memory is a file's.
  if (offset % PageSize() == 0) Retire(kHeapRemapped);
  return kernel::Protect(address, size, protection);
}

int SharedHeap::Discard(void* address, uint64_t size, int advice) {
  const Lock lock(*this);
  const uint64_t offset = OffsetOf(address);
  if (offset % PageSize() != 0) return kernel::Advise(address, size, advice);
  const auto discard = [&](const PageRun& run) {
    if (run.backing == Backing::kShared) {
      NoteDiscarded(run.begin, run.size());
      return file_.Discard(run.begin, run.size());
    }
    // A view goes back to its file's zeros, but takes no MADV_FREE.
    const int taken = run.backing == Backing::kViewed ? MADV_DONTNEED : advice;
    return kernel::Advise(At(run.begin), run.size(), taken) == 0;
  };
  if (Holds(address, size) && runs_.ForEach(offset, offset + RoundUp(size, PageSize()), discard)) {
    return 0;
  }
  Retire(kHeapRemapped);
  return kernel::Advise(address, size, advice);
}

bool SharedHeap::Matches(const PageRun& run, const MemoryMap::Entry& entry) const {
  if (run.backing == Backing::kShared) {
    return entry.shared && entry.inode == file_.inode() && entry.offset == entry.begin - base_;
  }
  return !entry.shared && (entry.inode == 0 || (run.backing == Backing::kViewed &&
                                                entry.name.find(name_) != std::string_view::npos));
}

// Calls that no wrapper saw may have changed anything.
bool SharedHeap::Survey() {
  if (!map_.Rewind()) return false;
  for (uint64_t done = 0; done < size_;) {
    const std::optional<MemoryMap::Entry> entry = map_.Next();
    if (!entry) return false;  // the stack lies above any heap
    if (entry->end <= base_ + done) continue;
    const auto inside = [&](uintptr_t address) {
      return std::clamp<uintptr_t>(address, base_ + done, base_ + size_) - base_;
    };
    const auto update = [&](PageRun run, bool is_mapped) {
      if (!run.is_heap()) return true;
      if (!is_mapped || !Matches(run, *entry)) run.backing = Backing::kForeign;
      run.protection = entry->protection;
      if (!runs_.MakeRoom()) return false;
      runs_.Set(run);
      return true;
    };
    const uint64_t begin = inside(entry->begin);
    const uint64_t end = inside(entry->end);
    if (!runs_.ForEach(done, begin, [&](const PageRun& run) { return update(run, false); }) ||
        !runs_.ForEach(begin, end, [&](const PageRun& run) { return update(run, true); })) {
      return false;
    }
    done = end;
  }
  return true;
}

Reason SharedHeap::Vouch() {
  const Lock lock(*this);
  if (retired_ != kNoReason) return retired_;
  if (!shared()) return kNotShared;
  if (!Survey()) return errno == EMFILE ? kDescriptorLimit : kDenied;
  if (runs_.Has(Backing::kForeign)) Retire(kHeapRemapped);
  return retired_;
}

bool SharedHeap::MayBePinned() {
  const Lock lock(*this);
  return MayHaveAsynchronousIo(map_);
}

uint64_t SharedHeap::PrivateBytes() const {
  uint64_t bytes = 0;
  runs_.ForEach(0, size_, [&](const PageRun& run) {
    if (run.is_heap() && run.backing != Backing::kShared) bytes += run.size();
    return true;
  });
  return bytes;
}

bool SharedHeap::IsWorthSharing(std::chrono::duration<double> missed) {
  if (shared()) return true;
  const Lock lock(*this);
  return missed >= kBothMoves * PrivateBytes();
}

void SharedHeap::Tidy() {
  if (!has_views_) return;
  const Lock lock(*this);
  const Clock::time_point start = Clock::now();
  if (start < next_tidying_) return;
  if (viewed_file_ && viewed_file_.ResidentBytes() != 0)
    viewed_file_.Discard(0, viewed_file_.size());
  next_tidying_ = start + kTidyingShare * (Clock::now() - start);
}

}  // namespace gcoffload::binding
