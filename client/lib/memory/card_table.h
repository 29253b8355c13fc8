// A space's cards: the VM's write barrier sets them, and only the library clears them.
#pragma once

#include "shm/page_vector.h"
#include "shm/pages.h"

namespace gcoffload::client {

class CardTable {
 public:
  // False when out of memory.
  [[nodiscard]] bool Create(uint64_t space_size, uint32_t shift);

  uint8_t* cards() const { return cards_.get<uint8_t>(); }
  uint32_t shift() const { return shift_; }

  // Without a table, these do nothing.
  void Dirty(uint64_t offset, uint64_t size) const;
  // Clears the cards of the whole chunks between two offsets, and appends the stretches that they
  // named. The VM may be running. False when out of memory.
  [[nodiscard]] bool Take(VmAddress base, uint64_t begin, uint64_t end,
                          PageVector<AddressRange>& written) const;

 private:
  Pages cards_;
  uint32_t shift_ = 0;
};

}  // namespace gcoffload::client
