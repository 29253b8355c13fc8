#include "client/bindings/libgc/round_verifier.h"

namespace gcoffload::libgc {

bool RoundVerifier::BeforeClearing() {
  saved_marks_.Clear();
  if (!saved_marks_.Reserve(connection_.blocks().mark_words()) ||
      !saved_marks_.Resize(connection_.blocks().mark_words())) {
    return false;
  }
  connection_.blocks().AddHeaderMarksTo(saved_marks_.data());
  return true;
}

bool RoundVerifier::AfterRoots() {
  second_mark_.emplace(connection_.layout(), connection_.arena(), connection_.blocks());
  if (!second_mark_->RememberStart()) return false;
  connection_.blocks().AddToHeaders(saved_marks_.data());
  return true;
}

RoundVerifier::LooseWord RoundVerifier::Resolve(uintptr_t word) const {
  const uintptr_t object = connection_.libgc().BaseOf(word);
  return {word, object, object == 0 ? 0 : connection_.blocks().HeaderOf(object).size};
}

bool RoundVerifier::Remember(uintptr_t word) {
  uint64_t* const seen = seen_.Insert(VmAddress{word});
  return seen != nullptr && (std::exchange(*seen, 1) != 0 || loose_words_.Push(Resolve(word)));
}

bool RoundVerifier::RememberLooseWords() {
  const AddressRange space = connection_.arena_space().addresses();
  const BlockMap& blocks = connection_.blocks();
  return connection_.layout().ForEachHeader([&](const Header& header) {
    if (header.descriptor == 0) return true;
    const std::span words(reinterpret_cast<const uintptr_t*>(header.block),
                          header.objects() * header.size / sizeof(uintptr_t));
    return std::ranges::all_of(words, [&](uintptr_t word) {
      return !space.Contains(VmAddress{word}) || blocks.HasSmallObjects(word) || Remember(word);
    });
  });
}

bool RoundVerifier::FindStaleWords() {
  return std::ranges::all_of(loose_words_, [&](const LooseWord& then) {
    return then == Resolve(then.word) || stale_words_.Push(then.word);
  });
}

}  // namespace gcoffload::libgc
