#include "client/bindings/libgc/arena.h"

#include <linux/mman.h>

#include <bit>
#include <cstdio>
#include <cstdlib>

#include "client/bindings/libgc/parked_threads.h"
#include "client/bindings/libgc/system_calls.h"
#include "shm/pages.h"

namespace gcoffload::libgc {
namespace {

using format::kChunkSize;

constexpr int kUsual = PROT_READ | PROT_WRITE;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;
// The file is sparse, but its marks take address space, and outgrowing it means connecting anew.
constexpr uint64_t kLeastCapacity = uint64_t{1} << 30;
constexpr uint64_t kCapacityFactor = 2;
// Each piece may stay a mapping of its own, and is held twice while it moves.
constexpr uint64_t kMostPieces = 1024;

// A huge page may make a thirty-second of itself resident for nothing.
bool IsNearlyFull(size_t pages) { return pages * PageSize() >= kChunkSize - kChunkSize / 32; }

// The kernel maps downwards from the stack, so a sixth of the way up is empty, and as random. Text
// does not look like an address there either, which matters to a conservative collector.
uintptr_t ChooseBase() {
  const Pages usual_place = Pages::Map(PageSize());
  return RoundUp(reinterpret_cast<uintptr_t>(usual_place.get()) / 6, kChunkSize);
}

}  // namespace

Arena::Lock::Lock(Arena& arena) : arena_(arena) {
  sigset_t all;
  sigfillset(&all);
  // Blocking a fault's signal would turn the program's own handling of it into death.
  for (const int fault : {SIGSEGV, SIGBUS, SIGSYS}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &signals_);
  arena_.mutex_.lock();
}

Arena::Lock::~Lock() {
  const int error = errno;
  arena_.mutex_.unlock();
  pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
  errno = error;
}

Status Arena::MakeRoomInFile(uint64_t size) {
  if (size <= capacity_) return {};
  const uint64_t capacity = std::max(kLeastCapacity, std::bit_ceil(kCapacityFactor * size));
  GCO_RETURN_IF_ERROR(Resize(file_.get(), capacity));
  capacity_ = capacity;
  if (shared()) ++epoch_;  // until then, no daemon has seen the file
  return {};
}

bool Arena::MapMore(uint64_t size, int protection) {
  return kernel::Map(At(size_), size, protection,
                     MAP_FIXED_NOREPLACE | (shared() ? MAP_SHARED : kAnonymous),
                     shared() ? file_.get() : -1,
                     shared() ? static_cast<off_t>(size_) : 0) != MAP_FAILED;
}

void* Arena::Grow(uint64_t size, int protection) {
  const Lock lock(*this);
  if (base_ == 0) base_ = ChooseBase();
  if (retired_ || base_ == 0 || size == 0 || size > format::kAddressLimit) return nullptr;
  size = RoundUp(size, PageSize());
  last_protection_ = protection;
  if (shared()) {
    // The kernel grants any amount of shared memory, where it would refuse too much of the usual.
    void* const trial = kernel::Map(nullptr, size, protection, kAnonymous);
    if (trial == MAP_FAILED) return nullptr;
    munmap(trial, size);
    if (!file_.Intact() || !MakeRoomInFile(size_ + size).ok()) Unshare();
  }
  if (!MapMore(size, protection)) return nullptr;
  if (!chunks_.Resize(DivideRoundingUp(size_ + size, kChunkSize)) ||
      !RecordProtection(size_, size, protection)) {
    munmap(At(size_), size);
    return nullptr;
  }
  if (shared()) shared_bytes_ += size;
  if (shared() && small_entries_) kernel::Advise(At(size_), size, MADV_NOHUGEPAGE);
  return At(size_.fetch_add(size));
}

bool Arena::Watches(const void* address, uint64_t size) const {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  return (!retired_ || copy_on_write_) && begin < base_ + size_ &&
         (begin >= base_ || size > base_ - begin);
}

bool Arena::RecordProtection(uint64_t offset, uint64_t size, int protection) {
  const uint64_t first = offset / PageSize();
  uint64_t end = DivideRoundingUp(offset + size, PageSize());
  if (protection != kUsual && end > protections_.size() && !protections_.Resize(end)) return false;
  end = std::min<uint64_t>(end, protections_.size());
  if (first < end) std::fill_n(&protections_[first], end - first, protection ^ kUsual);
  return true;
}

bool Arena::RestoreProtection(uint64_t offset, uint64_t size) const {
  const uint64_t page = PageSize();
  const uint64_t end = std::min<uint64_t>((offset + size) / page, protections_.size());
  for (uint64_t first = offset / page, stop = first; first < end; first = stop) {
    while (stop < end && protections_[stop] == protections_[first]) ++stop;
    if (protections_[first] != 0 && kernel::Protect(At(first * page), (stop - first) * page,
                                                    protections_[first] ^ kUsual) != 0) {
      return false;
    }
  }
  return true;
}

bool Arena::Holds(const void* address, uint64_t size) const {
  const uint64_t offset = reinterpret_cast<uintptr_t>(address) - base_;
  return offset < size_ && size <= size_ - offset;
}

int Arena::Protect(void* address, uint64_t size, int protection) {
  const Lock lock(*this);
  const uint64_t offset = reinterpret_cast<uintptr_t>(address) - base_;
  if (Holds(address, size) && kernel::Protect(address, size, protection) == 0 &&
      RecordProtection(offset, size, protection)) {
    return 0;
  }
  // It may have been applied in part, or refused only because the memory is a file's.
  if (offset % PageSize() == 0) Retire();
  return kernel::Protect(address, size, protection);
}

int Arena::Discard(void* address, uint64_t size, int advice) {
  const Lock lock(*this);
  const uint64_t offset = reinterpret_cast<uintptr_t>(address) - base_;
  if (size == 0 || offset % PageSize() != 0) return kernel::Advise(address, size, advice);
  const bool plain = Holds(address, size);
  const uint64_t in_file = offset < shared_bytes_ ? std::min(size, shared_bytes_ - offset) : 0;
  if (plain && in_file != 0 && kernel::Advise(address, in_file, MADV_REMOVE) == 0) {
    for (size_t i = offset / kChunkSize; i * kChunkSize < offset + in_file; ++i) {
      chunks_[i].huge = false;
      chunks_[i].discarded = true;
    }
    return in_file == size ? 0 : kernel::Advise(At(offset + in_file), size - in_file, advice);
  }
  if (!plain || in_file != 0) Unshare();
  if (plain && copy_on_write_) {  // which would go back to the file's bytes
    const bool zeroed = kernel::Map(address, size, kUsual, kAnonymous | MAP_FIXED) != MAP_FAILED;
    return zeroed && RestoreProtection(offset, RoundUp(size, PageSize())) ? 0 : -1;
  }
  return kernel::Advise(address, size, advice);
}

uint64_t Arena::PieceSize() const {
  return RoundUp(DivideRoundingUp(size_, kMostPieces), kChunkSize);
}

// If it fails, the piece is where it was.
Status Arena::MovePiece(uint64_t offset, uint64_t size, bool into_file, TouchedPages& touched) {
  Pages copy = into_file ? Pages::Map(size, MAP_SHARED, file_.get(), offset) : Pages::Map(size);
  if (!copy) return Status::FromErrno("cannot map a piece of the heap");
  if (kernel::Protect(At(offset), size, kUsual) != 0) return Status::FromErrno("mprotect");
  for (uint64_t done = 0; done < size; done += kChunkSize) {
    const std::byte* const from = At(offset + done);
    const TouchedPages::Set pages = touched.Find(from, std::min(kChunkSize, size - done));
    chunks_[(offset + done) / kChunkSize].huge = into_file && size - done >= kChunkSize &&
                                                 IsNearlyFull(pages.count()) &&
                                                 MakeHugePage(copy.get() + done);
    GCO_RETURN_IF_ERROR(TouchedPages::Copy(pages, from, copy.get() + done));
  }
  // A second mapping frees the file's pages even if the program has closed its descriptor.
  void* const old = into_file ? MAP_FAILED : kernel::Remap(At(offset), 0, size, MREMAP_MAYMOVE);
  const bool moved = kernel::Remap(copy.get(), size, size, MREMAP_MAYMOVE | MREMAP_FIXED,
                                   At(offset)) != MAP_FAILED;
  if (moved) copy.Release();
  if (moved && into_file && small_entries_) MapThroughSmallEntries(offset, size);
  const Status status = moved ? Status() : Status::FromErrno("cannot move a piece of the heap");
  if (old != MAP_FAILED) {
    if (moved) kernel::Advise(old, size, MADV_REMOVE);
    munmap(old, size);
  }
  return status;
}

// If it fails, all is private.
Status Arena::MoveIntoFile(Deadline deadline) {
  TouchedPages touched;
  Status status;
  while (status.ok() && shared_bytes_ < size_) {
    const uint64_t size = std::min(PieceSize(), size_ - shared_bytes_);
    status = MovePiece(shared_bytes_, size, true, touched);
    if (status.ok()) shared_bytes_ += size;
    if (Clock::now() >= deadline) break;
  }
  if (status.ok() && !RestoreProtection(0, size_)) status = Status::FromErrno("mprotect");
  if (status.ok()) return status;
  if (!MoveOutOfFile().ok()) MapFileCopyOnWrite();
  RestoreProtection(0, size_);
  return status;
}

Status Arena::MoveOutOfFile() {
  TouchedPages touched(file_, base_);
  while (shared_bytes_ != 0) {
    const uint64_t offset = (shared_bytes_ - 1) / PieceSize() * PieceSize();
    GCO_RETURN_IF_ERROR(MovePiece(offset, shared_bytes_ - offset, false, touched));
    shared_bytes_ = offset;
  }
  return {};
}

// Replaces the mapping in one step, so other threads may run. Nobody writes to the file again.
void Arena::MapFileCopyOnWrite() {
  copy_on_write_ = retired_ = true;
  if (!file_.Intact() || kernel::Map(At(0), shared_bytes_, kUsual, MAP_PRIVATE | MAP_FIXED,
                                     file_.get()) == MAP_FAILED) {
    // Going on would let two processes corrupt one heap.
    std::fputs("gcoffload: cannot make the heap private again\n", stderr);
    std::abort();
  }
  shared_bytes_ = 0;
}

Status Arena::Share(Deadline deadline) {
  const Lock lock(*this);
  if (!file_.Intact()) Unshare();  // a mapping cannot be turned back into a descriptor
  if (shared()) return {};
  if (retired_ || forks_under_way_ != 0) return {Code::kCancelled, "the heap must stay private"};
  if (shared_bytes_ == 0) {
    capacity_ = 0;
    file_ = Descriptor::CopyOf(Descriptor(memfd_create("libgc-heap", MFD_CLOEXEC)).get());
  }
  Status status = file_ ? MakeRoomInFile(size_) : Status::FromErrno("cannot create a memfd");
  if (status.ok()) {
    const ParkedThreads parked(used());
    status = parked.status();
    if (status.ok()) status = MoveIntoFile(deadline);
  }
  shared_ = shared_bytes_ != 0 && shared_bytes_ == size_;
  if (shared_bytes_ == 0) file_ = {};
  return status;
}

void Arena::Unshare() {
  const Lock lock(*this);
  if (shared_bytes_ == 0) return;
  ++epoch_;
  shared_ = false;
  const ParkedThreads parked(used());
  if (!parked.status().ok() || !MoveOutOfFile().ok()) MapFileCopyOnWrite();
  RestoreProtection(0, size_);
  file_ = {};
}

void Arena::Retire() {
  const Lock lock(*this);
  Unshare();
  retired_ = true;
}

// No lock is kept across the fork, as another handler may wait for a thread that wants it.
void Arena::BeforeFork() {
  const Lock lock(*this);
  ++forks_under_way_;
  ++epoch_;
  Unshare();
}

void Arena::AfterForkInParent() {
  const Lock lock(*this);
  --forks_under_way_;
}

void Arena::AfterForkInChild() {
  std::construct_at(&mutex_);  // a thread that the child lacks may have held it
  forks_under_way_ = 0;
}

// Dropping the entries of shared memory loses no byte.
void Arena::MapThroughSmallEntries(uint64_t offset, uint64_t size) const {
  kernel::Advise(At(offset), size, MADV_NOHUGEPAGE);
  for (const uint64_t end = offset + size; offset < end; offset += kChunkSize) {
    if (!chunks_[offset / kChunkSize].huge) continue;
    kernel::Advise(At(offset), kChunkSize, MADV_DONTNEED);
    kernel::Advise(At(offset), kChunkSize, MADV_POPULATE_READ);
  }
}

// Through another mapping, the file gets a huge page and the program's entries stay small. A page
// that was written still counts as written, and at worst its neighbours do too.
void Arena::MakeHuge(size_t chunk) {
  const Lock lock(*this);
  if (chunk >= shared_bytes_ / kChunkSize) return;
  chunks_[chunk].huge = true;  // or refused, and not asked for again
  std::byte* const address = At(chunk * kChunkSize);
  if (!small_entries_) {
    kernel::Advise(address, kChunkSize, MADV_COLLAPSE);
  } else if (file_.Intact()) {
    const Pages other = Pages::Map(kChunkSize, MAP_SHARED, file_.get(), chunk * kChunkSize);
    if (other && MakeHugePage(other.get())) kernel::Advise(address, kChunkSize, MADV_POPULATE_READ);
  }
}

bool Arena::UseHugePages(Deadline deadline) {
  const Lock lock(*this);
  for (; next_huge_ < shared_bytes_ / kChunkSize; ++next_huge_) {
    if (chunks_[next_huge_].huge) continue;
    if (Clock::now() >= deadline) return false;
    std::array<uint8_t, TouchedPages::kMostInChunk> resident{};
    if (mincore(At(next_huge_ * kChunkSize), kChunkSize, resident.data()) == 0 &&
        IsNearlyFull(std::ranges::count(resident, 1))) {
      MakeHuge(next_huge_);
    }
  }
  next_huge_ = 0;
  return true;
}

}  // namespace gcoffload::libgc
