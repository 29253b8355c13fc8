#include "client/bindings/libgc/block_map.h"

#include "client/bindings/common/counters.h"

namespace gcoffload::libgc {
namespace {

using format::kChunkSize;

// Large objects can have any length. Past this many classes, the adapter pushes new ones itself.
constexpr size_t kMostLargeClasses = 50'000;

// libgc takes any address in a large object's first block for a reference to it.
uintptr_t SpanSize(const Header& header) {
  return BlockMap::IsShortened(header) ? kBlockSize : std::max(header.size, kBlockSize);
}

gco_block_class_desc ClassFor(const Header& header, uintptr_t descriptor) {
  gco_block_class_desc desc{.struct_size = sizeof desc,
                            .flags = (header.flags & Header::kIgnoreOffPage) != 0
                                         ? uint32_t{GCO_CLASS_IGNORE_OFF_PAGE}
                                         : 0U,
                            .object_size = header.large() ? 0 : header.size,
                            .scan = GCO_SCAN_DEFERRED};
  const uintptr_t tag = descriptor & GC_DS_TAGS;
  if (tag == GC_DS_LENGTH) {
    desc.scan = descriptor < sizeof(void*) ? GCO_SCAN_NOTHING : GCO_SCAN_ALL;
    desc.scan_bytes = descriptor == SpanSize(header) ? 0 : descriptor;
  } else if (tag == GC_DS_BITMAP) {
    for (int slot = 0; slot < 64 - GC_DS_TAG_BITS; ++slot) {
      desc.bitmap |= (descriptor >> (63 - slot) & 1) << slot;
    }
    desc.scan = desc.bitmap == 0 ? GCO_SCAN_NOTHING : GCO_SCAN_BITMAP;
  } else if (tag == GC_DS_PER_OBJECT && descriptor < UINT32_MAX) {
    desc.scan = GCO_SCAN_DESCRIPTOR;
    desc.descriptor_offset = static_cast<uint32_t>(descriptor - GC_DS_PER_OBJECT);
  }
  return desc;
}

}  // namespace

bool BlockMap::IsShortened(const Header& header) {
  return header.descriptor == 0 && header.size > kChunkSize;
}

uint32_t BlockMap::ClassOf(const Header& header) {
  gco_block_class_desc desc = ClassFor(header, header.descriptor);
  if (header.large() && classes_.size() > kMostLargeClasses && desc.scan != GCO_SCAN_NOTHING) {
    desc = ClassFor(header, GC_DS_PROC);
  }
  uint64_t detail = desc.scan_bytes | desc.descriptor_offset;
  if (desc.bitmap != 0) {  // too long for the key
    uint64_t* const number = bitmap_numbers_.Insert(VmAddress{desc.bitmap});
    if (number == nullptr) return GCO_CLASS_FREE;
    if (*number == 0) *number = bitmap_numbers_.size();
    detail = *number;
  }
  const uint64_t key = detail << 17 | desc.object_size << 5 | desc.scan << 2 | desc.flags << 1 | 1;
  uint64_t* const known = classes_.Insert(VmAddress{key});
  if (known == nullptr) return GCO_CLASS_FREE;
  if (uint32_t number = 0;
      *known == 0 && gco_block_class_add(arena_space_.heap(), &desc, &number) == GCO_OK) {
    *known = number;
  }
  return static_cast<uint32_t>(*known);
}

void BlockMap::FreeSpans(size_t first, size_t end) {
  for (size_t block = first; block < end; ++block) {
    if (spans_[block].header == nullptr || (only_changes_ && spans_[block].small)) continue;
    spans_[block] = {};
    gco_space_set_span(arena_space_.space(), reinterpret_cast<void*>(base_ + block * kBlockSize),
                       kBlockSize, GCO_CLASS_FREE);
  }
}

// Most blocks are as they were in the last cycle, and cost no call.
bool BlockMap::SetSpan(Header& header) {
  const uint32_t block_class = ClassOf(header);
  const uintptr_t size = SpanSize(header);
  const size_t first = BlockOf(header.block);
  const size_t end = first + DivideRoundingUp(size, kBlockSize);
  Span& span = spans_[first];
  if (block_class == GCO_CLASS_FREE) return false;
  if (span.block_class != block_class || span.granules * kGranule != size) {
    FreeSpans(first + 1, end);
    if (gco_space_set_span(arena_space_.space(), reinterpret_cast<void*>(header.block), size,
                           block_class) != GCO_OK) {
      return false;
    }
  }
  span = {&header, size / kGranule & ((uint64_t{1} << 46) - 1), !header.large(), only_changes_,
          static_cast<uint16_t>(block_class)};
  for (size_t chunk = first * kBlockSize / kChunkSize; chunk * kChunkSize < end * kBlockSize;) {
    chunks_[chunk++].in_use = true;
  }
  described_ = end;
  return true;
}

Reason BlockMap::Add(Header& header) {
  const AddressRange arena = arena_.addresses();
  if (!arena.Contains(VmAddress{header.block}) ||
      !arena.Contains(VmAddress{header.block + header.size - 1})) {
    return kHeapOutsideArena;
  }
  if (header.kind == Header::kUncollectable || (header.flags & Header::kMarkUnconditionally)) {
    uncollectable_words_ += header.objects() * header.size / sizeof(void*);
    uncollectable_objects_ += header.mark_count;
  }
  has_unconditional_blocks_ |= (header.flags & Header::kMarkUnconditionally) != 0;
  if (header.kind == Header::kUncollectable && !header.large() &&
      !small_uncollectable_blocks_.Push(BlockOf(header.block))) {
    return kOutOfMemory;
  }
  // Noted before it is described: whatever changes after this, Refresh sees.
  if (header.large() && !large_objects_.Push({&header, std::atomic_ref(header.size).load(),
                                              std::atomic_ref(header.descriptor).load()})) {
    return kOutOfMemory;
  }
  FreeSpans(described_, BlockOf(header.block));
  return SetSpan(header) ? kNoReason : kOutOfMemory;
}

Reason BlockMap::Walk(bool only_changes) {
  for (uint32_t offset = 0; !arena_space_.interior_pointers() && offset < kBlockSize; ++offset) {
    if (layout_.displacements[offset] != 0)
      gco_space_add_displacement(arena_space_.space(), offset);
  }
  const uint64_t size = arena_.addresses().size;
  if (size > arena_space_.addresses().size) return kNotShared;
  if (!spans_.Reserve(arena_space_.addresses().size / kBlockSize) ||
      !chunks_.Resize(DivideRoundingUp(size, kChunkSize))) {
    return kOutOfMemory;
  }
  blocks_ = size / kBlockSize;
  only_changes_ = only_changes;
  large_objects_.Clear();
  uncollectable_words_ = uncollectable_objects_ = 0;
  described_ = 0;
  Reason reason = kNoReason;
  const auto add = [&](Header& header) { return (reason = Add(header)) == kNoReason; };
  if (only_changes) {
    layout_.ForEachHeaderBut([&](uintptr_t block) { return HasSmallObjects(block); }, add);
  } else {
    for (Chunk& chunk : chunks_) chunk.in_use = false;
    small_uncollectable_blocks_.Clear();
    has_unconditional_blocks_ = false;
    layout_.ForEachHeader(add);
  }
  if (reason == kNoReason) FreeSpans(described_, blocks_);
  return reason;
}

Reason BlockMap::Refresh() {
  for (const auto& [header, size, descriptor] : large_objects_) {
    if ((header->size != size || header->descriptor != descriptor) && !SetSpan(*header)) {
      return kOutOfMemory;
    }
  }
  // Only chunks with objects are committed, so that a heap's unused part costs the daemon nothing.
  for (size_t i = 0; i < chunks_.size(); ++i) {
    Chunk& chunk = chunks_[i];
    void* const address = reinterpret_cast<void*>(base_ + i * kChunkSize);
    if ((arena_.TakeDiscarded(i) || !chunk.in_use) && std::exchange(chunk.committed, false)) {
      gco_space_decommit(arena_space_.space(), address, kChunkSize);
    }
    if (chunk.in_use && !std::exchange(chunk.committed, true) &&
        gco_space_commit(arena_space_.space(), address, kChunkSize) != GCO_OK) {
      return kOutOfMemory;
    }
  }
  return kNoReason;
}

bool BlockMap::IsCommitted(uintptr_t address, uintptr_t size) const {
  const size_t last = (address + size - 1 - base_) / kChunkSize;
  return address >= base_ && last < chunks_.size() &&
         std::all_of(&chunks_[(address - base_) / kChunkSize], &chunks_[last] + 1,
                     [](Chunk chunk) { return chunk.committed; });
}

template <typename Visit>
void BlockMap::ForEachBlock(Visit visit) const {
  for (size_t block = 0; block < blocks_; ++block) {
    if (block + 8 < blocks_ && spans_[block + 8].header != nullptr) {
      __builtin_prefetch(&spans_[block + 8].header->mark_count);
    }
    if (spans_[block].header != nullptr) visit(*spans_[block].header, block * kMarkWordsInBlock);
  }
}

void BlockMap::AddHeaderMarksTo(uint64_t* marks) const {
  ForEachBlock([&](const Header& header, size_t word) { layout_.ReadMarks(header, marks + word); });
}

void BlockMap::AddToHeaders(const uint64_t* marks) const {
  ForEachBlock([&](Header& header, size_t word) { layout_.AddMarks(header, marks + word); });
}

void BlockMap::ClearHeaders() const {
  ForEachBlock([&](Header& header, size_t) {
    for (uintptr_t i = 0; i < header.objects(); ++i) {
      const uintptr_t granule = i * header.size / kGranule;
      if (layout_.mark_bytes) {
        header.marks[granule] = 0;
      } else {
        header.marks[granule / 8] &= static_cast<uint8_t>(~(1U << granule % 8));
      }
    }
    header.mark_count = 0;
  });
}

uint64_t BlockMap::CountHeaderMarks() const {
  uint64_t count = 0;
  ForEachBlock([&](const Header& header, size_t) { count += header.mark_count; });
  return count;
}

}  // namespace gcoffload::libgc
