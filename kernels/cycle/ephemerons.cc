#include "kernels/cycle/ephemerons.h"

#include "kernels/model/locate.h"

namespace gcoffload {
namespace {

// Indexing one costs about as much as this many looks at its key's mark.
constexpr size_t kLooksEach = 4;

// The bytes of a space whose marks are a sheet, or the whole word that several sheets share.
uint64_t SheetBytes(const SpaceView& space) {
  return std::max(uint64_t{1} << format::kSheetShift, uint64_t{64} << space.granule_shift);
}

format::Root RootFor(const format::Item& ephemeron) {
  const bool conservative = (ephemeron.flags & format::kConservative) != 0;
  return {.address = ephemeron.value,
          .kind = conservative ? format::RootKind::kConservativeReference
                               : format::RootKind::kReference};
}

}  // namespace

void Ephemerons::Reset() {
  unindexed_.Trim();
  looks_left_ = 0;
  indexed_.Trim();
  first_of_key_.Clear();
  words_of_sheet_.Clear();
  key_words_.Trim();
}

bool Ephemerons::Add(const format::Item& ephemeron) {
  if (ephemeron.value == VmAddress::kNull) return true;
  looks_left_ += kLooksEach;
  return unindexed_.Push({.key = ephemeron.target,
                          .value = RootFor(ephemeron),
                          .era = eras_[ephemeron.strength],
                          .strength = ephemeron.strength});
}

bool Ephemerons::Wake(const HeapView& heap, const SheetSet& changed,
                      PageVector<format::Root>& roots) {
  bool ok = true;
  for (size_t i = 0; i < changed.size() && !indexed_.empty(); ++i) {
    const format::ChunkSheets chunk = changed[i];
    for (uint64_t sheets = chunk.sheets; sheets != 0; sheets &= sheets - 1) {
      const uint64_t sheet = uint64_t{chunk.chunk} * format::kSheetsInChunk + LowestBit(sheets);
      ok &= WakeSheet(heap.spaces[chunk.space], sheet << format::kSheetShift, roots);
    }
  }

  looks_left_ -= unindexed_.size();
  unindexed_.EraseIf([&](const Waiting& waiting) {
    if (!IsWanted(waiting)) return true;
    if (!MarkOf(*FindSpace(heap, waiting.key), waiting.key).IsSet()) return false;
    ok &= roots.Push(waiting.value);
    return true;
  });
  if (looks_left_ < unindexed_.size()) {
    for (const Waiting& waiting : unindexed_) ok &= Index(heap, waiting);
    unindexed_.Clear();
  }
  return ok;
}

bool Ephemerons::Index(const HeapView& heap, Waiting waiting) {
  const SpaceView& space = *FindSpace(heap, waiting.key);
  const uint64_t offset = waiting.key - space.base;
  const uint64_t within = offset % SheetBytes(space);
  uint64_t* const words = words_of_sheet_.Insert(space.base + (offset - within));
  uint64_t* const first = first_of_key_.Insert(waiting.key);
  if (words == nullptr || first == nullptr) return false;
  if (*words == 0) {
    const size_t place = key_words_.size();
    if (!key_words_.Resize(place + (SheetBytes(space) >> space.granule_shift) / 64)) return false;
    *words = place + 1;
  }
  const uint64_t granule = within >> space.granule_shift;
  key_words_[*words - 1 + granule / 64] |= uint64_t{1} << granule % 64;
  waiting.next = std::exchange(*first, indexed_.size() + 1);
  return indexed_.Push(waiting);
}

bool Ephemerons::WakeSheet(const SpaceView& space, uint64_t offset,
                           PageVector<format::Root>& roots) {
  const VmAddress sheet = space.base + (offset - offset % SheetBytes(space));
  const uint64_t place = words_of_sheet_.Find(sheet);
  if (place == 0) return true;
  uint64_t* const keys = &key_words_[place - 1];
  const uint64_t* const marks = MarkOf(space, sheet).word;
  const uint64_t words = (SheetBytes(space) >> space.granule_shift) / 64;
  bool ok = true;
  for (uint64_t word = 0; word < words; ++word) {
    for (uint64_t woken = keys[word] & marks[word]; woken != 0; woken &= woken - 1) {
      keys[word] ^= woken & -woken;
      const VmAddress key = sheet + ((word * 64 + LowestBit(woken)) << space.granule_shift);
      for (uint64_t link = first_of_key_.Find(key); link != 0; link = indexed_[link - 1].next) {
        if (IsWanted(indexed_[link - 1])) ok &= roots.Push(indexed_[link - 1].value);
      }
    }
  }
  return ok;
}

}  // namespace gcoffload
