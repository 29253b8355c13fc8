#include "client/bindings/libgc/root_sender.h"

#include <bit>

namespace gcoffload::libgc {

gco_roots* RootSender::roots() {
  if (roots_ == nullptr) roots_ = gco_roots_begin(arena_space_.heap(), 0);
  return roots_;
}

// A root that cannot be added fails the next closure, so no result here needs a look.
inline void RootSender::SendWord(uintptr_t word) {
  if (!space_.Contains(VmAddress{word})) return;
  uintptr_t& recent = recent_[word / kGranule % recent_.size()];
  if (recent == word) return;
  recent = word;
  gco_roots_add_slots(roots(), &recent, 1, 0);
  ++sent_;
}

void RootSender::SendObject(uintptr_t object) { SendWord(object); }

bool RootSender::Send(StackEntry& entry) {
  if (sent_ >= batch_) return false;
  const auto* const words = reinterpret_cast<const uintptr_t*>(entry.start);
  if ((entry.descriptor & GC_DS_TAGS) == GC_DS_BITMAP) {
    for (uintptr_t bits = entry.descriptor & ~uintptr_t{GC_DS_TAGS}; bits != 0; bits &= bits - 1) {
      SendWord(words[63 - std::countr_zero(bits)]);
    }
    return true;
  }
  const size_t count = entry.descriptor / sizeof *words;
  if (count != 0 && blocks_.IsCommitted(entry.start, entry.descriptor)) {
    gco_roots_add_slots(roots(), words, count, 0);
    ++sent_;
    return true;
  }
  size_t done = 0;
  while (done < count && sent_ < batch_) SendWord(words[done++]);
  entry = {entry.start + done * sizeof *words, (count - done) * sizeof *words};
  return done == count;
}

void RootSender::EndBatch() {
  gco_roots_end(std::exchange(roots_, nullptr));
  sent_ = 0;
  recent_ = {};  // in a later round, the same word may point at a new object
}

}  // namespace gcoffload::libgc
