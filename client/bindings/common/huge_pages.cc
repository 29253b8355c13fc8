// Huge pages for a SharedHeap. Many hosts give them unasked to private memory, and almost none to
// shared memory. They also spare the daemon most of its page faults and TLB misses.
#include <linux/mman.h>

#include "client/bindings/common/shared_heap.h"
#include "client/bindings/common/system_calls.h"

namespace gcoffload::binding {
namespace {

using format::kChunkSize;

// What a huge page may make resident for nothing.
constexpr uint64_t kMostWasted = kChunkSize / 16;

}  // namespace

// Not by mincore, which systemd's usual filter kills for.
bool SharedHeap::IsNearlyResident(size_t chunk) {
  const int file = file_.descriptor().get();
  const uint64_t end = (chunk + 1) * kChunkSize;
  uint64_t wasted = 0;
  for (uint64_t at = std::max(chunk * kChunkSize, resident_until_); at < end;) {
    const off_t data = lseek(file, static_cast<off_t>(at), SEEK_DATA);
    wasted += std::min<uint64_t>(data, end) - at;
    if (wasted > kMostWasted || static_cast<uint64_t>(data) >= end) break;
    at = resident_until_ = lseek(file, data, SEEK_HOLE);
  }
  return wasted <= kMostWasted;
}

// Through another mapping, so that the program's entries stay small if they must. A page that was
// written still counts as written, and at worst its neighbours do too.
bool SharedHeap::MakeHugeInFile(uint64_t offset) const {
  if (!file_.descriptor().Intact()) return false;
  const Pages other = file_.Map(offset, kChunkSize);
  return other && MakeHugePage(other.get());
}

void SharedHeap::MakeHuge(size_t chunk) {
  const Lock lock(*this);
  if (!shared() || chunk >= size_ / kChunkSize) return;
  chunks_[chunk].huge = true;  // or refused, and not asked for again
  std::byte* const address = At(chunk * kChunkSize);
  const PageRun run = runs_.At(chunk * kChunkSize);
  if (run.backing != Backing::kShared || run.size() < kChunkSize) {
    chunks_[chunk].huge = run.is_heap() && runs_.At(run.end).is_heap();
  } else if (MakeHugeInFile(run.begin)) {
    kernel::Advise(address, kChunkSize, small_entries_ ? MADV_POPULATE_READ : MADV_COLLAPSE);
  } else if (errno == EAGAIN) {
    chunks_[chunk].huge = false;
  }
}

bool SharedHeap::UseHugePages(Deadline deadline) {
  const Lock lock(*this);
  if (!shared() || !file_.descriptor().Intact()) return true;
  while (next_huge_ < size_ / kChunkSize) {
    const PageRun run = runs_.At(next_huge_ * kChunkSize, size_);
    if (!run.is_heap()) {  // as most of a large reservation is not
      next_huge_ = DivideRoundingUp(run.end, kChunkSize);
      continue;
    }
    const size_t chunk = next_huge_++;
    if (chunks_[chunk].huge || !IsNearlyResident(chunk)) continue;
    MakeHuge(chunk);
    if (Clock::now() >= deadline) return false;
  }
  next_huge_ = resident_until_ = 0;
  return true;
}

}  // namespace gcoffload::binding
