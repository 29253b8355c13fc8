// The values that wait for their keys to be marked.
//
// Looking at every one of them in each round is cheapest for the first few rounds, which is all
// that most heaps need, but a chain takes a round for each link. So once the looking has cost as
// much as indexing would, they are indexed: a bit for each key, laid out as the marks are. A round
// then compares those bits with the marks in the sheets that have changed since the last one. A
// whole cycle stays linear, however its rounds are spread over closures and engines.
#pragma once

#include <array>

#include "kernels/cycle/sheet_set.h"
#include "kernels/model/heap_view.h"
#include "shm/address_map.h"

namespace gcoffload {

class Ephemerons {
 public:
  void Reset();
  size_t size() const { return unindexed_.size() + indexed_.size(); }

  // False when out of memory, as for Wake.
  [[nodiscard]] bool Add(const format::Item& ephemeron);
  // Those of this weak class that were added so far wait no longer.
  void Forget(uint32_t strength) { ++eras_[strength]; }

  // Adds roots for the values whose keys have been marked since the last call.
  [[nodiscard]] bool Wake(const HeapView& heap, const SheetSet& changed,
                          PageVector<format::Root>& roots);

 private:
  struct Waiting {
    VmAddress key;
    format::Root value;
    uint64_t next;  // with the same key, as its place in `indexed_` plus 1
    uint32_t era;
    uint32_t strength;
  };

  bool IsWanted(const Waiting& waiting) const { return waiting.era == eras_[waiting.strength]; }
  bool Index(const HeapView& heap, Waiting waiting);
  bool WakeSheet(const SpaceView& space, uint64_t offset, PageVector<format::Root>& roots);

  std::array<uint32_t, format::kMaxStrength + 1> eras_{};
  PageVector<Waiting> unindexed_;
  size_t looks_left_ = 0;
  PageVector<Waiting> indexed_;
  AddressMap first_of_key_;
  AddressMap words_of_sheet_;  // as their place in `key_words_` plus 1
  PageVector<uint64_t> key_words_;
};

}  // namespace gcoffload
