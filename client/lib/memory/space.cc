#include "client/lib/memory/space.h"

#include <atomic>
#include <bit>
#include <cinttypes>

#include "client/lib/api/errors.h"
#include "kernels/model/validate.h"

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
