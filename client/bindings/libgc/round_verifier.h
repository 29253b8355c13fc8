// --verify for a concurrent mark: has libgc mark again in the last pause, from clear headers.
//
// Any pause may turn out to be the last. So libgc clears its marks in each, as it would for a mark
// of its own, and they are put back once it has pushed its roots.
//
// libgc may rightly mark more than the rounds did, in one way. A word that pointed at nothing when
// it was scanned, and has not been written since, is no reference; but it looks like one once a new
// object lies there. Such words are remembered, and given to both sides.
#pragma once

#include "client/bindings/libgc/connection.h"
#include "client/bindings/libgc/second_mark.h"

namespace gcoffload::libgc {

// False means out of memory.
class RoundVerifier {
 public:
  explicit RoundVerifier(Connection& connection) : connection_(connection) {}

  // In each pause, with the blocks described.
  bool BeforeClearing();
  bool AfterRoots();
  // At the end of one that was not the last.
  bool RememberLooseWords();

  // In the last.
  bool FindStaleWords();
  std::span<const uintptr_t> stale_words() const { return stale_words_; }
  SecondMark& second_mark() { return *second_mark_; }

 private:
  // A word outside the blocks of small objects, and the large object that it pointed into, if any.
  struct LooseWord {
    uintptr_t word;
    uintptr_t object;
    uintptr_t size;

    bool operator==(const LooseWord&) const = default;
  };

  LooseWord Resolve(uintptr_t word) const;
  bool Remember(uintptr_t word);

  Connection& connection_;
  PageVector<uint64_t> saved_marks_;
  std::optional<SecondMark> second_mark_;
  AddressMap seen_;
  PageVector<LooseWord> loose_words_;
  PageVector<uintptr_t> stale_words_;
};

}  // namespace gcoffload::libgc
