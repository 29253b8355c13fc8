#include "client/lib/cycle/verifier.h"

#include <vector>

#include "kernels/reference/reference_marker.h"

namespace gcoffload::client {
namespace {

size_t MarkWords(const SpaceImage& image) {
  return image.chunks.size() * format::MarkWordsInChunk(image.space);
}

}  // namespace

Status Verifier::Remember(const HeapImage& image, std::span<const format::Item> journal,
                          const CycleInput& input, uint32_t strong) {
  ready_ = false;
  strong_ = strong;
  concurrent_ = image.concurrent;
  if (!concurrent_) roots_.Clear();
  bool copied = pending_.Assign(concurrent_ ? journal.first(0) : journal);
  pending_.EraseIf([](const format::Item& item) { return !format::IsPending(item); });
  for (const RootBuffer& buffer : input.buffers) copied &= roots_.Append(buffer.roots);
  for (size_t i = 0; i < image.spaces.size(); ++i) {
    copied &=
        marks_[i].Assign({image.spaces[i].marks, concurrent_ ? 0 : MarkWords(image.spaces[i])});
  }
  return copied ? Status() : OutOfMemory("a copy of the marks");
}

Status Verifier::Verify(HeapImage image) const {
  if (!ready_)
    return {Code::kFailedPrecondition, "gco_verify needs GCO_HEAP_VERIFIABLE and a closure"};
  std::vector<SpaceImage> spaces(image.spaces.begin(), image.spaces.end());
  std::vector<std::vector<uint64_t>> starting_marks(spaces.size());
  std::vector<const uint64_t*> marks(spaces.size());
  for (size_t i = 0; i < spaces.size(); ++i) {
    starting_marks[i].assign(marks_[i].begin(), marks_[i].end());
    starting_marks[i].resize(MarkWords(spaces[i]));
    marks[i] = std::exchange(spaces[i].marks, starting_marks[i].data());
  }
  image.spaces = spaces;
  ReferenceMarker reference(image, pending_);
  return concurrent_ ? reference.VerifyNoneLost(roots_, strong_, marks)
                     : reference.Verify(roots_, strong_, marks);
}

}  // namespace gcoffload::client
