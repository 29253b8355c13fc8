#include "client/bindings/libgc/second_mark.h"

#include <bit>

namespace gcoffload::libgc {

// Stacks and data segments change as marking itself runs, and both markers must see the same words.
bool SecondMark::FreezeRoots() {
  const auto moves = [&](const StackEntry& entry) {
    return (entry.descriptor & GC_DS_TAGS) == GC_DS_LENGTH &&
           !arena_.addresses().Contains(VmAddress{entry.start});
  };
  size_t words = 0;
  for (const StackEntry& entry : layout_.stack->entries()) {
    words += moves(entry) ? entry.descriptor / 8 : 0;
  }
  if (!frozen_roots_.Resize(words)) return false;
  uintptr_t* frozen = frozen_roots_.data();
  for (StackEntry& entry : layout_.stack->entries()) {
    if (!moves(entry)) continue;
    const uintptr_t start = std::exchange(entry.start, reinterpret_cast<uintptr_t>(frozen));
    frozen = std::copy_n(reinterpret_cast<const uintptr_t*>(start), entry.descriptor / 8, frozen);
  }
  return true;
}

bool SecondMark::RememberStart() {
  if (!FreezeRoots() || !first_entries_.Assign(layout_.stack->entries()) ||
      !first_marks_.Resize(blocks_.mark_words()) ||
      !offloaded_marks_.Resize(blocks_.mark_words())) {
    return false;
  }
  blocks_.AddHeaderMarksTo(first_marks_.data());
  return true;
}

void SecondMark::Arm() {
  // After a real overflow, libgc is not finished when its stack is empty.
  if (layout_.progress->state == MarkState::kInvalid) return;
  MarkStack& stack = *layout_.stack;
  std::ranges::copy_backward(stack.entries(), stack.top + 2);
  ++stack.top;
  *stack.base = {reinterpret_cast<uintptr_t>(this), layout_.own_procedure};
  layout_.progress->state = MarkState::kInvalid;
}

StackEntry* SecondMark::Rewind() {
  rewound_ = true;
  blocks_.AddHeaderMarksTo(offloaded_marks_.data());
  blocks_.ClearHeaders();
  blocks_.AddToHeaders(first_marks_.data());
  layout_.progress->state = MarkState::kRootsPushed;
  return std::ranges::copy(first_entries_, layout_.stack->base).out - 1;
}

uint64_t SecondMark::CountLostMarks(uintptr_t& first_lost) {
  PageVector<uint64_t>& native = first_marks_;  // which are part of them
  blocks_.AddHeaderMarksTo(native.data());
  uint64_t count = 0;
  for (size_t word = native.size(); word-- > 0;) {
    const uint64_t lost = native[word] & ~offloaded_marks_[word];
    if (lost != 0) {
      first_lost = Raw(arena_.addresses().begin) + (word * 64 + std::countr_zero(lost)) * kGranule;
    }
    count += std::popcount(lost);
  }
  return count;
}

}  // namespace gcoffload::libgc
