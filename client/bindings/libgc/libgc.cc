#include "client/bindings/libgc/libgc.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

namespace gcoffload::libgc {
namespace {

// All that is searched for lies this near the start of GC_arrays, which is a hundred times longer.
constexpr size_t kSearchedWords = 160;
constexpr size_t kSizeMapWords = kBlockSize / 2 + 1;
constexpr size_t kSizeClasses = kBlockSize / 2 / kGranule + 1;

bool Holds(AddressRange range, const void* pointer, size_t size) {
  const VmAddress address{reinterpret_cast<uintptr_t>(pointer)};
  return Raw(address) % 8 == 0 && range.Contains(address) && range.Contains(address + (size - 1));
}

template <typename Found, typename Test>
Found* Search(uintptr_t* words, Test test) {
  for (size_t i = 0; i < kSearchedWords; ++i) {
    if (auto* const candidate = reinterpret_cast<Found*>(words + i); test(candidate)) {
      return candidate;
    }
  }
  return nullptr;
}

// The index is a doubly linked list, whose two ends lie side by side.
bool IsIndex(IndexLeaf* const* ends, AddressRange scratch) {
  const IndexLeaf* previous = nullptr;
  for (const IndexLeaf* leaf = ends[0]; leaf != nullptr; leaf = leaf->next) {
    if (!Holds(scratch, leaf, sizeof *leaf) || leaf->previous != std::exchange(previous, leaf)) {
      return false;
    }
    uintptr_t block = leaf->key * IndexLeaf::kBlocks * kBlockSize;
    for (const Header* header : leaf->headers) {
      if (reinterpret_cast<uintptr_t>(header) >= kBlockSize &&
          (!Holds(scratch, header, offsetof(Header, marks)) ||
           ((header->flags & Header::kFree) == 0 && header->block != block))) {
        return false;
      }
      block += kBlockSize;
    }
  }
  return previous != nullptr && previous == ends[1];
}

IndexLeaf** FindIndex(const Libgc& libgc, AddressRange scratch) {
  return Search<IndexLeaf*>(libgc.arrays, [&](IndexLeaf** ends) { return IsIndex(ends, scratch); });
}

Header* FirstHeader(const Layout& layout) {
  Header* first = nullptr;
  layout.ForEachHeader([&](Header& header) {
    first = &header;
    return false;
  });
  return first;
}

// Sets the mark of granule 9, which is byte 9 or else bit 1 of byte 1, and puts all back.
std::optional<bool> HasMarkBytes(const Libgc& libgc, Header& header) {
  using Marks = std::array<uint8_t, 16>;
  Marks before{};
  Marks after{};
  const uintptr_t count = header.mark_count;
  std::memcpy(before.data(), header.marks, sizeof before);
  std::memset(header.marks, 0, sizeof before);
  libgc.set_mark(reinterpret_cast<void*>(header.block + 9 * kGranule));
  std::memcpy(after.data(), header.marks, sizeof after);
  std::memcpy(header.marks, before.data(), sizeof before);
  if (std::exchange(header.mark_count, count) != count + 1) return std::nullopt;
  if (after == Marks{0, 0, 0, 0, 0, 0, 0, 0, 0, 1}) return true;
  if (after == Marks{0, 2}) return false;
  return std::nullopt;
}

bool IsEmptyStack(const Libgc& libgc, MarkStack& stack, AddressRange scratch) {
  if (!Holds(scratch, stack.base, sizeof *stack.base) || stack.limit <= stack.base ||
      stack.top != stack.base - 1) {
    return false;
  }
  static uintptr_t zeros[2];
  libgc.push_all(zeros, zeros + 2);
  return std::exchange(stack.top, stack.base - 1) == stack.base &&
         stack.base->start == reinterpret_cast<uintptr_t>(zeros) &&
         stack.base->descriptor == sizeof zeros;
}

// They follow the last free list, the size map and the object maps, each of which can be checked.
const uint8_t* FindDisplacements(const Libgc& libgc, uintptr_t* last_free_list,
                                 const Header& header) {
  const uintptr_t* const size_map = last_free_list + kSizeClasses;
  const uintptr_t* const object_maps = size_map + kSizeMapWords;
  for (int size = 0; size < int{kSizeMapWords}; ++size) {
    if (size_map[size] * kGranule != libgc.size_map_at(size)) return nullptr;
  }
  if (object_maps[header.large() ? 0 : header.size / kGranule] !=
      reinterpret_cast<uintptr_t>(header.map)) {
    return nullptr;
  }
  const std::span valid(reinterpret_cast<const uint8_t*>(object_maps + kSizeClasses), kBlockSize);
  const bool plausible = valid[0] == 1 && std::ranges::all_of(valid, [&](uint8_t flag) {
                           return flag == 1 || (flag == 0 && libgc.interior_pointers() == 0);
                         });
  return plausible ? valid.data() : nullptr;
}

// Byte j of entry i is bit j of i.
constexpr std::array<uint64_t, 256> kBitsAsBytes = [] {
  std::array<uint64_t, 256> table{};
  for (uint64_t bits = 0; bits < table.size(); ++bits) {
    for (int j = 0; j < 8; ++j) table[bits] |= (bits >> j & 1) << 8 * j;
  }
  return table;
}();

uint64_t LoadWord(const uint8_t* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// Returns the bits that are new.
uint64_t AddToWord(uint8_t* bytes, uint64_t bits) {
  const uint64_t old = LoadWord(bytes);
  const uint64_t both = old | bits;
  std::memcpy(bytes, &both, sizeof both);
  return bits & ~old;
}

}  // namespace

void Layout::ReadMarks(const Header& header, uint64_t* marks) const {
  for (uintptr_t i = 0; header.mark_count != 0 && i < header.objects(); ++i) {
    const uintptr_t granule = i * header.size / kGranule;
    const uint64_t mark =
        mark_bytes ? header.marks[granule] : header.marks[granule / 8] >> granule % 8 & 1;
    marks[granule / 64] |= mark << granule % 64;
  }
}

// The count must be true: a block whose count is 0 is freed whole.
void Layout::AddMarks(Header& header, const uint64_t* marks) const {
  const std::span words(marks, kMarkWordsInBlock);
  if (std::ranges::none_of(words, std::identity())) return;
  if (!mark_bytes) {
    for (size_t i = 0; i < words.size(); ++i) {
      header.mark_count += std::popcount(AddToWord(header.marks + 8 * i, words[i]));
    }
    return;
  }
  const auto* const bits = reinterpret_cast<const uint8_t*>(marks);
  uint64_t added = 0;  // a count in each byte
  for (size_t i = 0; i < words.size_bytes(); ++i) {
    added += AddToWord(header.marks + 8 * i, kBitsAsBytes[bits[i]]);
  }
  for (; added != 0; added >>= 8) header.mark_count += added & 0xff;
}

uintptr_t* Libgc::FindLastFreeList() const {
  // Only some builds have atomic uncollectable objects.
  void* pointer = library.Find("GC_auobjfreelist_ptr");
  if (pointer == nullptr) pointer = library.Find("GC_uobjfreelist_ptr");
  return pointer != nullptr ? *static_cast<uintptr_t**>(pointer) : nullptr;
}

bool Libgc::IsKnownVersion() const {
  return version != nullptr && version() >> 8 == 0x0802 && arrays != nullptr &&
         last_free_list != nullptr;
}

bool Libgc::HasNoObjectYet(AddressRange scratch) const {
  const Layout layout{.first_leaf = FindIndex(*this, scratch)};
  return layout.first_leaf != nullptr && FirstHeader(layout) == nullptr;
}

std::optional<Layout> Libgc::FindLayout(AddressRange scratch, GC_mark_proc own_procedure) const {
  Layout layout{.first_leaf = FindIndex(*this, scratch)};
  Header* const header = layout.first_leaf != nullptr ? FirstHeader(layout) : nullptr;
  size_t size = 0;
  if (header == nullptr ||
      kind_and_size(reinterpret_cast<void*>(header->block), &size) != header->kind ||
      size != header->size) {
    return std::nullopt;
  }
  // First, as it shows that marks go by granule, and so where they lie in a header.
  layout.displacements = FindDisplacements(*this, last_free_list, *header);
  if (layout.displacements == nullptr) return std::nullopt;
  const std::optional<bool> mark_bytes = HasMarkBytes(*this, *header);
  layout.stack = Search<MarkStack>(
      arrays, [&](MarkStack* stack) { return IsEmptyStack(*this, *stack, scratch); });
  if (!mark_bytes || layout.stack == nullptr) return std::nullopt;
  layout.mark_bytes = *mark_bytes;
  layout.progress = Search<MarkProgress>(arrays, [&](const MarkProgress* progress) {
    return progress->stack_capacity == layout.stack->capacity() &&
           progress->state == MarkState::kInvalid;
  });
  const uintptr_t index = new_procedure(own_procedure);
  layout.own_procedure = GC_MAKE_PROC(index, 0);
  layout.procedures = Search<GC_mark_proc>(
      arrays, [&](const GC_mark_proc* procedures) { return procedures[index] == own_procedure; });
  if (layout.progress == nullptr || layout.procedures == nullptr) return std::nullopt;
  return layout;
}

}  // namespace gcoffload::libgc
