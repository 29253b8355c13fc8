#include "client/bindings/libgc/mark_mirror.h"

namespace gcoffload::libgc {
namespace {

constexpr size_t kBlocksPerLookAtClock = 512;
constexpr size_t kPrefetchDistance = 16;

}  // namespace

bool MarkMirror::Reserve() {
  const size_t blocks = arena_space_.addresses().size / kBlockSize;
  return written_.Reserve(blocks) && counts_.Reserve(blocks);
}

void MarkMirror::NotePresets(const Header& header, size_t block) {
  if (header.kind == Header::kUncollectable) return;  // these are roots
  BlockMarks marks{};
  layout_.ReadMarks(header, marks.data());
  ForEachMarkBut(header, marks.data(), DaemonsMarks(block).data(),
                 [&](uintptr_t object) { out_of_memory_ |= !presets_.Push(object); });
}

void MarkMirror::Write(Header& header, size_t block) {
  written_[block] = DaemonsMarks(block);
  layout_.AddMarks(header, written_[block].data());
}

bool MarkMirror::Reconcile(Deadline deadline) {
  while (next_block_ < blocks_.blocks()) {
    const size_t block = next_block_++;
    if (block + kPrefetchDistance < blocks_.blocks()) {
      const Header* const ahead = blocks_.SmallHeader(block + kPrefetchDistance);
      if (ahead != nullptr) __builtin_prefetch(&ahead->mark_count);
    }
    if (Header* const header = blocks_.SmallHeader(block)) {
      if (header->mark_count != counts_[block]) NotePresets(*header, block);
      if (written_[block] != DaemonsMarks(block)) Write(*header, block);
      counts_[block] = static_cast<uint16_t>(header->mark_count);
      bytes_seen_ += header->mark_count * header->size;
    } else if (DaemonsMarks(block)[0] != 0) {
      bytes_seen_ += blocks_.SpanBytes(block);
    }
    if (next_block_ % kBlocksPerLookAtClock == 0 && Clock::now() >= deadline) return false;
  }
  next_block_ = 0;
  return true;
}

bool MarkMirror::SendPresets() {
  blocks_.ForEachLargeObject(
      [&](const Header& header, size_t block) { NotePresets(header, block); });
  for (const uintptr_t object : presets_) {
    out_of_memory_ |= gco_space_preset_range(arena_space_.space(), reinterpret_cast<void*>(object),
                                             kGranule) != GCO_OK;
  }
  presets_.Clear();
  return !out_of_memory_;
}

void MarkMirror::WriteRest() {
  for (size_t block = 0; block < blocks_.blocks(); ++block) {
    Header* const header = blocks_.SmallHeader(block);
    if (header != nullptr && written_[block] != DaemonsMarks(block)) Write(*header, block);
  }
  blocks_.ForEachLargeObject(
      [&](Header& header, size_t block) { layout_.AddMarks(header, DaemonsMarks(block).data()); });
}

}  // namespace gcoffload::libgc
