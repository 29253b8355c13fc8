// fork(). A child must not write to its parent's heap, so just before a fork the shared mapping is
// replaced by a private one of the same segment. That copies nothing: each side gets its own page
// when it first writes. It is sound because nobody writes to the segment again. The private mapping
// is made in advance, as by then the program may have closed the descriptor, and a fork handler
// has no way to fail. Sharing again copies the committed pages into a new segment.
#include "client/lib/memory/space.h"
#include "shm/touched_pages.h"

namespace gcoffload::client {

using format::kChunkSize;

Status Space::Unshare() {
  if (!shared_) return {};
  if (!borrowed() && !backing_.spare.MoveOver(base())) {
    return Status::FromErrno("cannot unshare a space");
  }
  DumpOnlyCommitted();
  if (!lazy_) backing_ = {};  // else Share asks the file where its holes are
  shared_ = false;
  return {};
}

Status Space::Stage() {
  if (shared_ || (staged() && staged_.read_only.Intact())) return {};
  if (borrowed()) return {Code::kUnavailable, "a borrowed space cannot be shared again"};
  return NewBacking(memory_, staged_);
}

Status Space::CopyCommitted(std::byte* to) const {
  if (!lazy_) {
    return ForEachRun(0, extent(), true, [&](uint64_t offset, uint64_t size) -> Status {
      GCO_RETURN_IF_ERROR(Back(to, offset, size));
      std::memcpy(to + offset, base() + offset, size);
      return {};
    });
  }
  TouchedPages touched(backing_.read_only, Raw(format_.base) - Raw(format_.segment_offset));
  return ForEachRun(0, extent(), true, [&](uint64_t offset, uint64_t size) -> Status {
    for (const uint64_t end = offset + size; offset < end; offset += kChunkSize) {
      const std::byte* const from = base() + offset;
      GCO_RETURN_IF_ERROR(TouchedPages::Copy(touched.Find(from, std::min(kChunkSize, end - offset)),
                                             from, to + offset));
    }
    return {};
  });
}

Status Space::Share() {
  if (shared_) return {};
  Backing backing = std::move(staged_);
  GCO_RETURN_IF_ERROR(CopyCommitted(backing.shared.get()));
  if (!backing.shared.MoveOver(base())) return Status::FromErrno("cannot share a space");
  DumpOnlyCommitted();
  backing_ = std::move(backing);
  format_.segment_offset = {};
  TakeNewIdentity();
  shared_ = true;
  return {};
}

}  // namespace gcoffload::client
