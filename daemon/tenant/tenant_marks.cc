#include "daemon/tenant/tenant_marks.h"

#include "kernels/cycle/presets.h"

namespace gcoffload::daemon {

bool TenantMarks::Leftovers::ClearOne() {
  const std::lock_guard lock(mutex);
  if (words.empty()) return false;
  std::memset(words.back().data(), 0, words.back().size_bytes());
  words.pop_back();
  return true;
}

TenantMarks::~TenantMarks() {
  tracer_.ForgetMemory();
  const std::lock_guard lock(leftovers_->mutex);
  leftovers_->words.clear();
}

Status TenantMarks::Provide(std::span<SpaceImage> spaces, const JobControl& control) {
  while (leftovers_->ClearOne()) control.ShowProgress(Clock::now());
  for (size_t i = 0; i < bitmaps_.size(); ++i) {
    GCO_RETURN_IF_ERROR(Fit(i < spaces.size() ? spaces[i] : SpaceImage{}, bitmaps_[i]));
    if (i < spaces.size()) spaces[i].marks = bitmaps_[i].get<uint64_t>();
  }
  spaces_.assign(spaces.begin(), spaces.end());
  return used_.Cover(spaces) ? Status() : OutOfMemory("marks");
}

Status TenantMarks::Extend(std::span<SpaceImage> spaces) {
  for (size_t i = 0; i < spaces.size(); ++i) {
    if (bitmaps_[i].size() <
        spaces[i].chunks.size() * format::MarkWordsInChunk(spaces[i].space) * 8) {
      tracer_.ForgetBitmaps();
      Pages larger;
      GCO_RETURN_IF_ERROR(Fit(spaces[i], larger));
      for (size_t member = 0; member < used_.size(); ++member) {
        if (used_[member].space != i) continue;
        ForEachSheetRun(spaces[i].space, used_[member], [&](uint64_t first, uint64_t count) {
          std::copy_n(spaces_[i].marks + first, count, larger.get<uint64_t>() + first);
        });
      }
      bitmaps_[i] = std::move(larger);
    }
    spaces[i].marks = bitmaps_[i].get<uint64_t>();
    spaces_[i] = spaces[i];
  }
  // A decommitted chunk's marks must still be cleared.
  if (used_.Extend(spaces, false)) return {};
  tracer_.ForgetMemory();
  used_.Clear();
  bitmaps_ = {};
  return OutOfMemory("marks");
}

Status TenantMarks::Fit(const SpaceImage& image, Pages& bitmap) {
  const uint64_t bytes = image.chunks.size() * format::MarkWordsInChunk(image.space) * 8;
  if (bitmap.size() >= bytes && bitmap.size() <= 4 * bytes) return {};
  if (bitmap) tracer_.ForgetBitmaps();
  bitmap = bytes == 0 ? Pages() : Pages::Map(bytes + bytes / 2);
  if (bitmap.size() < bytes) return OutOfMemory("marks");
  const bool dense = 3 * CommittedBytes(image) > image.chunks.size() * format::kChunkSize;
  if (bitmap) madvise(bitmap.get(), bitmap.size(), dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return {};
}

Status TenantMarks::AddPresets(uint32_t spaces, MarkChanges& changes, const JobControl& control) {
  for (uint32_t space = 0; space < spaces_.size(); ++space) {
    const SpaceImage& image = spaces_[space];
    for (uint32_t chunk = 0; (spaces >> space & 1) != 0 && chunk < image.chunks.size(); ++chunk) {
      if (image.chunks[chunk].committed == 0) continue;
      format::ChunkSheets changed{space, chunk, 0};
      for (uint64_t sheet = 1; sheet != 0; sheet <<= 1) {
        ForEachSheetRun(image.space, {space, chunk, sheet}, [&](uint64_t first, uint64_t count) {
          for (uint64_t word = first; word < first + count; ++word) {
            const uint64_t fresh = image.published[word] & ~image.marks[word];
            if (fresh == 0) continue;
            image.marks[word] |= fresh;
            changed.sheets |= sheet;
          }
        });
      }
      if (changed.sheets != 0) {
        changes.Add(changed);
        used_.Add(changed);
      }
      GCO_RETURN_IF_ERROR(control.Poll());
    }
  }
  return {};
}

Status TenantMarks::AddPresets(std::span<const AddressRange> ranges, MarkChanges& changes,
                               const JobControl& control) {
  const auto note = [&](const format::ChunkSheets& changed) {
    changes.Add(changed);
    used_.Add(changed);
    return control.Poll();
  };
  for (const AddressRange range : ranges) {
    std::atomic_signal_fence(std::memory_order_seq_cst);  // all below reads the copy
    for (uint32_t space = 0; space < spaces_.size(); ++space) {
      GCO_RETURN_IF_ERROR(PresetRange(space, spaces_[space], range, note));
    }
    GCO_RETURN_IF_ERROR(control.Poll());
  }
  return {};
}

void TenantMarks::EndClosure(std::span<const format::ChunkSheets> changed) {
  for (const format::ChunkSheets& chunk : changed) used_.Add(chunk);
  in_closure_ = false;
}

std::function<void()> TenantMarks::Retire() {
  for (uint32_t space = 0; in_closure_ && space < spaces_.size(); ++space) {
    ForEachWholeChunk(space, spaces_[space], [&](auto chunk) { used_.Add(chunk); });
  }
  in_closure_ = false;
  const std::lock_guard lock(leftovers_->mutex);
  for (size_t i = 0; i < used_.size(); ++i) {
    const SpaceImage& image = spaces_[used_[i].space];
    ForEachSheetRun(image.space, used_[i], [&](uint64_t first, uint64_t count) {
      leftovers_->words.emplace_back(image.marks + first, count);
    });
  }
  used_.Clear();
  return [leftovers = leftovers_] {
    while (leftovers->ClearOne()) {
    }
  };
}

}  // namespace gcoffload::daemon
