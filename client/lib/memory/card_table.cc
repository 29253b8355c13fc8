#include "client/lib/memory/card_table.h"

#include <atomic>

namespace gcoffload::client {

bool CardTable::Create(uint64_t space_size, uint32_t shift) {
  shift_ = shift;
  cards_ = Pages::Map(RoundUp(space_size, format::kChunkSize) >> shift);
  return static_cast<bool>(cards_);
}

// Relaxed: the library's own calls do not overlap, and the VM only ever stores the same value.
void CardTable::Dirty(uint64_t offset, uint64_t size) const {
  if (!cards_ || size == 0) return;
  for (uint64_t card = offset >> shift_; card <= (offset + size - 1) >> shift_; ++card) {
    std::atomic_ref(cards()[card]).store(1, std::memory_order_relaxed);
  }
}

// A barrier stores the slot and then releases the card. The exchange acquires, so the closure that
// follows sees the slots of every card that it cleared, and a later write leaves its card set. The
// load before it is only a filter: a card that it misses stays set.
bool CardTable::Take(VmAddress base, uint64_t begin, uint64_t end,
                     PageVector<AddressRange>& written) const {
  if (!cards_) return true;
  const uint64_t card_size = uint64_t{1} << shift_;
  const size_t before = written.size();
  for (uint64_t first = begin >> shift_; first < end >> shift_; first += 8) {
    const std::atomic_ref eight(cards_.get<uint64_t>()[first / 8]);
    if (eight.load(std::memory_order_relaxed) == 0) continue;
    if (!written.Reserve(written.size() + 8)) return false;
    VmAddress address = base + (first << shift_);
    for (uint64_t rest = eight.exchange(0, std::memory_order_acquire); rest != 0;
         rest >>= 8, address = address + card_size) {
      if ((rest & 0xff) == 0) continue;
      if (written.size() > before && written.back().begin + written.back().size == address) {
        written.back().size += card_size;
      } else {
        static_cast<void>(written.Push({address, card_size}));
      }
    }
  }
  return true;
}

}  // namespace gcoffload::client
