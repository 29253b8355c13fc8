// Which pages of a space are committed, and getting and giving back their memory.
#include <cinttypes>

#include "client/lib/api/errors.h"
#include "client/lib/memory/space.h"
#include "kernels/cycle/presets.h"

namespace gcoffload::client {

using format::kChunkSize;

Status Space::Back(std::byte* mapping, uint64_t offset, uint64_t size) const {
  if (lazy_) return {};
  for (uint64_t chunk = RoundUp(offset, kChunkSize);
       huge_pages_ && chunk + kChunkSize <= offset + size; chunk += kChunkSize) {
    if (!MakeHugePage(mapping + chunk)) break;
  }
  return Populate(mapping + offset, size);
}

void Space::SetDumped(uint64_t first_chunk, uint64_t end_chunk, bool dumped) const {
  if (borrowed()) return;
  const uint64_t offset = first_chunk * kChunkSize;
  madvise(base() + offset, std::min(end_chunk * kChunkSize, format_.size) - offset,
          dumped ? MADV_DODUMP : MADV_DONTDUMP);
}

// A core dump would fill in every hole of a segment.
void Space::DumpOnlyCommitted() const {
  SetDumped(0, DivideRoundingUp(format_.size, kChunkSize), false);
  ForEachStretch(chunks_, [&](uint32_t first, uint32_t end) { SetDumped(first, end, true); });
}

void Space::NoteNewPages(uint64_t offset, uint64_t size) {
  const uint64_t end = std::min(offset + size, extent());
  for (uint64_t chunk = offset / kChunkSize; offset < end && chunk * kChunkSize < end; ++chunk) {
    ++chunks_[chunk].generation;
    ++revision_;
  }
}

void Space::SetCommitted(uint64_t offset, uint64_t size, bool committed) {
  const uint64_t page = PageSize();
  uint64_t* const bits = page_bits_.get<uint64_t>();
  for (uint64_t index = offset / page; index < (offset + size) / page; ++index) {
    bits[index / 64] ^= uint64_t{1} << index % 64;
  }
  ++revision_;
  committed_pages_ += committed ? size / page : -(size / page);
  for (uint64_t chunk = offset / kChunkSize; chunk * kChunkSize < offset + size; ++chunk) {
    const auto found = [](uint64_t, uint64_t) { return Status(Code::kCancelled, "found"); };
    if (committed) {
      chunks_[chunk].committed = static_cast<uint32_t>(revision_ << 1 | 1);
    } else if (ForEachRun(chunk * kChunkSize, (chunk + 1) * kChunkSize, true, found).ok()) {
      chunks_[chunk].committed = 0;
      SetDumped(chunk, chunk + 1, false);
    }
  }
  if (committed) SetDumped(offset / kChunkSize, DivideRoundingUp(offset + size, kChunkSize), true);
}

Status Space::TakePages(uint64_t offset, uint64_t size) const {
  const bool fresh = memory_ != GCO_MEMORY_ADOPT;
  if (!shared_) {
    if (!fresh || Pages::MapAt(base() + offset, size)) return {};
    return Status::FromErrno("cannot commit %" PRIu64 " bytes", size);
  }
  const Status status = Back(base(), offset, size);
  if (!status.ok() && fresh) madvise(base() + offset, size, MADV_REMOVE);
  return status;
}

Status Space::SetInUse(VmAddress address, uint64_t size, bool in_use) {
  if (!borrowed()) return {Code::kInvalidArgument, "only a borrowed space's pages can be kept"};
  return in_use ? Use(address, size, false) : Vacate(address, size, false);
}

Status Space::Use(VmAddress address, uint64_t size, bool pages_change) {
  GCO_RETURN_IF_ERROR(CheckInside(address, size));
  if (size == 0) return {};
  const uint64_t begin = (address - format_.base) / PageSize() * PageSize();
  const uint64_t end = RoundUp(address - format_.base + size, PageSize());
  if (!chunks_.Resize(std::max<size_t>(chunks_.size(), DivideRoundingUp(end, kChunkSize)))) {
    return OutOfMemory("the chunk table");
  }
  return ForEachRun(begin, end, false, [&](uint64_t offset, uint64_t bytes) -> Status {
    if (!borrowed()) GCO_RETURN_IF_ERROR(TakePages(offset, bytes));
    if (pages_change) NoteNewPages(offset, bytes);
    SetCommitted(offset, bytes, true);
    if (watched_) {
      MapThroughSmallEntries(offset, bytes);
      static_cast<void>(tracker_.Watch({format_.base + offset, bytes}));
    }
    return {};
  });
}

Status Space::Vacate(VmAddress address, uint64_t size, bool pages_change) {
  GCO_RETURN_IF_ERROR(CheckInside(address, size));
  const uint64_t begin = RoundUp(address - format_.base, PageSize());
  const uint64_t end = (address - format_.base + size) / PageSize() * PageSize();
  if (pages_change && begin < end) NoteNewPages(begin, end - begin);
  return ForEachRun(begin, end, true, [&](uint64_t offset, uint64_t bytes) -> Status {
    if (!borrowed() && (shared_ ? madvise(base() + offset, bytes, MADV_REMOVE) != 0
                                : !Pages::MapAt(base() + offset, bytes))) {
      return Status::FromErrno("cannot give back %" PRIu64 " bytes", bytes);
    }
    SetCommitted(offset, bytes, false);
    decommitted_begin_ = std::min(decommitted_begin_, offset);
    decommitted_end_ = std::max(decommitted_end_, offset + bytes);
    return {};
  });
}

// By the chunk, as only a committed chunk's marks are cleared when a cycle begins.
void Space::ClearMarksOfDecommitted() {
  const uint64_t begin = std::exchange(decommitted_begin_, UINT64_MAX) / kChunkSize * kChunkSize;
  const uint64_t end = RoundUp(std::exchange(decommitted_end_, 0), kChunkSize);
  if (begin >= end) return;
  static_cast<void>(ForEachRun(begin, end, false, [&](uint64_t offset, uint64_t bytes) {
    FillBits(marks(), offset >> format_.granule_shift, (offset + bytes) >> format_.granule_shift,
             false);
    return Status();
  }));
}

}  // namespace gcoffload::client
