#include "client/lib/memory/space.h"

#include <atomic>
#include <bit>
#include <cinttypes>

#include "client/lib/api/errors.h"
#include "kernels/cycle/presets.h"
#include "kernels/model/validate.h"
#include "shm/touched_pages.h"

namespace gcoffload::client {
namespace {

using format::kChunkSize;

Status ShiftOf(const char* name, uint32_t value, uint32_t usual, uint32_t least, uint32_t most,
               uint8_t& shift) {
  if (value == 0) value = usual;
  if (!std::has_single_bit(value) || value < least || value > most) {
    return {Code::kInvalidArgument,
            "%s is %u, but must be a power of two from %u to %u",
            name,
            value,
            least,
            most};
  }
  shift = static_cast<uint8_t>(std::countr_zero(value));
  return {};
}

}  // namespace

Space::~Space() {
  if (memory_ == GCO_MEMORY_ALLOCATE) munmap(base(), format_.size);
  if (memory_ == GCO_MEMORY_RESERVED) {
    Pages::MapAt(base(), format_.size, MAP_PRIVATE, -1, 0, PROT_NONE);
  }
}

Status Space::Requested(const gco_space_desc& desc, AddressRange& addresses) {
  GCO_RETURN_IF_ERROR(CheckKnownFlags(desc.flags, 2 * GCO_SPACE_TRACK_WRITES - 1));
  if (desc.kind > GCO_SPACE_BOUNDED || desc.memory > GCO_MEMORY_BORROWED) {
    return {Code::kInvalidArgument, "kind %u or memory %u is unknown", desc.kind, desc.memory};
  }
  if (desc.size == 0 || desc.size > format::kAddressLimit) {
    return {Code::kInvalidArgument, "size is %" PRIu64 ", but must be 1 to 2^48", desc.size};
  }
  if ((desc.memory == GCO_MEMORY_ALLOCATE) != (desc.address == nullptr) ||
      Raw(AddressOf(desc.address)) % PageSize() != 0) {
    return {Code::kInvalidArgument,
            "address is %p, but must be NULL with GCO_MEMORY_ALLOCATE, and otherwise a page's",
            desc.address};
  }
  addresses = {AddressOf(desc.address), desc.address ? RoundUp(desc.size, PageSize()) : 0};
  return {};
}

Status Space::Create(const gco_space_desc& desc, bool shared) {
  GCO_RETURN_IF_ERROR(Describe(desc));
  const uint64_t span = RoundUp(format_.size, kChunkSize);
  marks_ = Pages::Map((span >> format_.granule_shift) / 8);
  page_bits_ = Pages::Map(RoundUp(span / PageSize(), 64) / 8);
  if (!marks_ || !page_bits_) return OutOfMemory("a space");
  if (format_.kind != format::SpaceKind::kTyped) {
    blocks_ = Pages::Map((span >> format_.block_shift) * sizeof(format::Block));
    if (!blocks_) return Status::FromErrno("cannot map the block table");
    madvise(blocks_.get(), blocks_.size(), MADV_NOHUGEPAGE);
  }
  TakeNewIdentity();
  return MapMemory(desc, shared);
}

Status Space::Describe(const gco_space_desc& desc) {
  const auto flag = [&](uint32_t given, uint8_t bit) { return (desc.flags & given) ? bit : 0; };
  format_ = {.base = desc.address ? AddressOf(desc.address) : VmAddress{kChunkSize},
             .size = RoundUp(desc.size, PageSize()),
             .kind = static_cast<format::SpaceKind>(desc.kind),
             .flags = static_cast<uint8_t>(
                 flag(GCO_SPACE_INTERIOR_POINTERS, format::kInteriorPointers) |
                 flag(GCO_SPACE_NEAR_MISSES, format::kNearMisses) |
                 flag(GCO_SPACE_CARDS | GCO_SPACE_TRACK_WRITES, format::kTracksWrites)),
             .key = std::bit_cast<format::Field>(desc.key)};
  huge_pages_ = (desc.flags & GCO_SPACE_SMALL_PAGES) == 0;
  tracks_writes_ = (desc.flags & GCO_SPACE_TRACK_WRITES) != 0;
  lazy_ = (desc.flags & GCO_SPACE_LAZY_COMMIT) != 0;
  GCO_RETURN_IF_ERROR(ShiftOf("granule", desc.granule, 8, 4, 4096, format_.granule_shift));
  GCO_RETURN_IF_ERROR(
      ShiftOf("block_size", desc.block_size, 4096, 256, 65536, format_.block_shift));
  if (format_.kind == format::SpaceKind::kBounded) {
    format_.block_shift = static_cast<uint8_t>(format_.granule_shift + 6);
  }
  uint8_t card_shift = 0;
  GCO_RETURN_IF_ERROR(ShiftOf("card_size", desc.card_size, 512, 64, 65536, card_shift));
  GCO_RETURN_IF_ERROR(CheckSpace(format_));
  const bool ok = (desc.flags & GCO_SPACE_CARDS) == 0 || cards_.Create(format_.size, card_shift);
  return ok ? Status() : OutOfMemory("a space");
}

Status Space::Adopt(const gco_space_desc& desc) {
  uint64_t file_size = 0;
  GCO_RETURN_IF_ERROR(CheckIsMemory(desc.fd, file_size));
  if (desc.fd_offset % PageSize() != 0 || desc.fd_offset > file_size ||
      format_.size > file_size - desc.fd_offset) {
    return {Code::kInvalidArgument,
            "fd_offset and size must be whole pages of the file, which has %" PRIu64 " bytes",
            file_size};
  }
  Segment segment;
  GCO_RETURN_IF_ERROR(Segment::Adopt(desc.fd, segment));
  memory_ = static_cast<gco_memory>(desc.memory);
  if (!borrowed()) {
    backing_.spare = Pages::Map(format_.size, MAP_PRIVATE, desc.fd, desc.fd_offset);
    if (!backing_.spare) return Status::FromErrno("cannot map descriptor %d", desc.fd);
    madvise(backing_.spare.get(), format_.size, MADV_DONTDUMP);
  }
  backing_.read_only = std::move(segment.read_only);
  format_.segment_offset = SegmentOffset{desc.fd_offset};
  shared_ = true;
  return {};
}

Status Space::MapMemory(const gco_space_desc& desc, bool shared) {
  if (desc.memory == GCO_MEMORY_ADOPT || desc.memory == GCO_MEMORY_BORROWED) {
    GCO_RETURN_IF_ERROR(Adopt(desc));
    return shared ? Status() : Unshare();
  }

  if (shared) GCO_RETURN_IF_ERROR(NewBacking(desc.memory, backing_));
  Pages memory = shared ? std::move(backing_.shared) : Pages::Map(format_.size);
  void* const address = desc.address ? desc.address : ReserveAddresses(format_.size);
  if (address != nullptr) {
    format_.base = AddressOf(address);
    memory_ = static_cast<gco_memory>(desc.memory);
  }
  if (!memory || address == nullptr || !memory.MoveOver(address)) {
    return Status::FromErrno("cannot map a space of %" PRIu64 " bytes", format_.size);
  }
  DumpOnlyCommitted();
  shared_ = shared;
  return {};
}

Status Space::NewBacking(uint32_t memory, Backing& backing) const {
  Segment segment;
  // A VM touches these pages before any commit has backed them, and a full /dev/shm means SIGBUS.
  const auto create = memory == GCO_MEMORY_ADOPT || lazy_ ? Segment::CreateMemfd : Segment::Create;
  GCO_RETURN_IF_ERROR(create(format_.size, segment));
  Backing made{std::move(segment.read_only),
               Pages::Map(format_.size, MAP_SHARED, segment.writable.get()),
               Pages::Map(format_.size, MAP_PRIVATE, segment.writable.get())};
  if (!made.shared || !made.spare) {
    return Status::FromErrno("cannot map a space of %" PRIu64 " bytes", format_.size);
  }
  madvise(made.shared.get(), format_.size, MADV_DONTDUMP);
  madvise(made.spare.get(), format_.size, MADV_DONTDUMP);
  backing = std::move(made);
  return {};
}

void Space::TakeNewIdentity() {
  static std::atomic<uint32_t> last = 0;
  format_.segment = ++last;
  format_.id = format_.segment;
}

Status Space::CheckInside(VmAddress address, uint64_t size) const {
  const uint64_t offset = address - format_.base;
  if (offset <= format_.size && size <= format_.size - offset) return {};
  return {Code::kInvalidArgument, "%" PRIu64 " bytes at %#" PRIx64 " are not inside the space",
          size, Raw(address)};
}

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
    chunks_[chunk].committed =
        committed || !ForEachRun(chunk * kChunkSize, (chunk + 1) * kChunkSize, true, found).ok();
    // A commit counts too: adopted pages may have been written before it.
    ++chunks_[chunk].generation;
    if (chunks_[chunk].committed == 0) SetDumped(chunk, chunk + 1, false);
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

Status Space::Commit(VmAddress address, uint64_t size) {
  GCO_RETURN_IF_ERROR(CheckInside(address, size));
  if (size == 0) return {};
  const uint64_t begin = (address - format_.base) / PageSize() * PageSize();
  const uint64_t end = RoundUp(address - format_.base + size, PageSize());
  if (!chunks_.Resize(std::max<size_t>(chunks_.size(), DivideRoundingUp(end, kChunkSize)))) {
    return OutOfMemory("the chunk table");
  }
  return ForEachRun(begin, end, false, [&](uint64_t offset, uint64_t bytes) -> Status {
    if (!borrowed()) GCO_RETURN_IF_ERROR(TakePages(offset, bytes));
    SetCommitted(offset, bytes, true);
    if (watched_) {
      MapThroughSmallEntries(offset, bytes);
      static_cast<void>(tracker_.Watch({format_.base + offset, bytes}));
    }
    return {};
  });
}

Status Space::Decommit(VmAddress address, uint64_t size) {
  GCO_RETURN_IF_ERROR(CheckInside(address, size));
  const uint64_t begin = RoundUp(address - format_.base, PageSize());
  const uint64_t end = (address - format_.base + size) / PageSize() * PageSize();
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

void Space::FreeSpanAt(uint64_t block) {
  const format::Block entry = blocks()[block];
  if (entry.block_class == GCO_CLASS_FREE) return;
  std::fill_n(&blocks()[block - entry.blocks_before],
              DivideRoundingUp(entry.span_size, uint64_t{1} << format_.block_shift),
              format::Block{});
}

Status Space::SetSpan(VmAddress address, uint64_t size, uint32_t block_class) {
  GCO_RETURN_IF_ERROR(CheckInside(address, size));
  const uint64_t block_size = uint64_t{1} << format_.block_shift;
  const uint64_t offset = address - format_.base;
  if (format_.kind != format::SpaceKind::kBlocks || offset % block_size != 0 ||
      size / block_size >= UINT32_MAX) {
    return {Code::kInvalidArgument,
            "a span starts at a block boundary of a block space, and has under 2^32 blocks"};
  }
  const uint64_t first = offset / block_size;
  const uint64_t end = first + DivideRoundingUp(size, block_size);
  const auto is_set = [&](const format::Block& block) {
    return block.block_class == block_class &&
           (block_class == GCO_CLASS_FREE ||
            (block.span_size == size && block.blocks_before == &block - blocks() - first));
  };
  if (std::all_of(blocks() + first, blocks() + end, is_set)) return {};
  ++revision_;
  for (uint64_t block = first; block < end; ++block) FreeSpanAt(block);
  if (block_class == GCO_CLASS_FREE) return {};
  for (uint64_t block = first; block < end; ++block) {
    blocks()[block] = {block_class, static_cast<uint32_t>(block - first), size};
  }
  // Writes to a span that was not scanned needed no card, so a GPU's copy of it may be stale.
  cards_.Dirty(offset, size);
  return {};
}

Status Space::AddDisplacement(uint32_t displacement) {
  if (displacement >= format::kMaxDisplacement) {
    return {Code::kInvalidArgument, "the displacement is %u, but must be below %u", displacement,
            format::kMaxDisplacement};
  }
  ++revision_;
  format_.displacements[displacement / 64] |= uint64_t{1} << displacement % 64;
  return {};
}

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

SpaceImage Space::image() const {
  const uint64_t block_size = uint64_t{1} << format_.block_shift;
  uint64_t count = blocks_ ? DivideRoundingUp(extent(), block_size) : 0;
  if (count != 0 && format_.kind == format::SpaceKind::kBlocks) {
    // The table may not end inside a span.
    const format::Block& last = blocks()[count - 1];
    if (last.block_class != GCO_CLASS_FREE) {
      count += DivideRoundingUp(last.span_size, block_size) - last.blocks_before - 1;
    }
  }
  return {format_, base(), chunks_, {blocks(), count}, marks()};
}

gco_space_info Space::info() const {
  return {
      .granule_shift = format_.granule_shift,
      .base = base(),
      .size = format_.size,
      .marks = marks(),
      .cards = cards_.cards(),
      .card_shift = cards_.shift(),
      .bounds = format_.kind == format::SpaceKind::kBounded ? blocks_.get<gco_bounds>() : nullptr};
}

}  // namespace gcoffload::client
