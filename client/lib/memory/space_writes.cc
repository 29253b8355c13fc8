// What has been written in a space, by its cards or by the kernel.
#include "client/lib/memory/space.h"

namespace gcoffload::client {

using format::kChunkSize;

// The kernel tracks a huge page as one. Mapped through small entries it is tracked by the small
// page, and stays huge for the daemon. Dropping entries of shared memory loses no bytes.
void Space::MapThroughSmallEntries(uint64_t offset, uint64_t size) const {
  if (!OwnsHugePages()) return;
  madvise(base() + offset, size, MADV_NOHUGEPAGE);
  madvise(base() + offset, size, MADV_DONTNEED);
  madvise(base() + offset, size, MADV_POPULATE_READ);
}

void Space::BeginWatching(bool may_remap) {
  if (!tracks_writes_ || watched_) return;
  watched_ = true;
  if (!may_remap) return;
  static_cast<void>(ForEachRun(0, extent(), true, [&](uint64_t offset, uint64_t size) {
    MapThroughSmallEntries(offset, size);
    return Status();
  }));
}

// Small entries would each fault once more, so those of whole chunks give way to huge ones.
void Space::StopWatching(bool may_remap) {
  if (!std::exchange(watched_, false)) return;
  const bool restores = may_remap && OwnsHugePages();

  static_cast<void>(ForEachRun(0, extent(), true, [&](uint64_t offset, uint64_t size) {
    tracker_.Stop({format_.base + offset, size});
    const uint64_t first = RoundUp(offset, kChunkSize);
    const uint64_t end = (offset + size) / kChunkSize * kChunkSize;
    if (restores && first < end) {
      madvise(base() + first, end - first, MADV_HUGEPAGE);
      for (uint64_t chunk = first; chunk < end && MakeHugePage(base() + chunk);)
        chunk += kChunkSize;
    }
    return Status();
  }));
}

bool Space::FindPagesWithSlots(std::span<const format::BlockClass> classes, uint64_t offset,
                               uint64_t size) {
  // Watching a shorter gap too costs less than another system call.
  constexpr uint64_t kLeastGap = 64 << 10;
  PageVector<AddressRange>& found = pages_with_slots_;
  found.Clear();
  if (format_.kind != format::SpaceKind::kBlocks) return found.Push({format_.base + offset, size});
  const uint32_t shift = format_.block_shift;
  const uint64_t page = PageSize();
  for (uint64_t block = offset >> shift; block << shift < offset + size; ++block) {
    const uint32_t number = blocks()[block].block_class;
    if (number == GCO_CLASS_FREE || classes[number].scan == format::Scan::kNothing) continue;
    const VmAddress begin = format_.base + std::max(block << shift & ~(page - 1), offset);
    const VmAddress end =
        format_.base + std::min((((block + 1) << shift) + page - 1) & ~(page - 1), offset + size);
    if (found.empty() || begin - found.back().begin >= found.back().size + kLeastGap) {
      if (!found.Push({begin, 0})) return false;
    }
    found.back().size = end - found.back().begin;
  }
  return true;
}

bool Space::TakeWrites(std::span<const format::BlockClass> classes,
                       PageVector<AddressRange>& written) {
  bool complete = true;
  ForEachStretch(chunks_, [&](uint64_t first, uint64_t end) {
    complete &= cards_.Take(format_.base, first * kChunkSize, end * kChunkSize, written);
  });
  if (!tracks_writes_) return complete;
  static_cast<void>(ForEachRun(0, extent(), true, [&](uint64_t offset, uint64_t size) {
    const AddressRange pages{format_.base + offset, size};
    complete &= watched_ ? FindPagesWithSlots(classes, offset, size) &&
                               tracker_.Take(pages, pages_with_slots_, written)
                         : written.Push(pages);
    return Status();
  }));
  return complete;
}

}  // namespace gcoffload::client
