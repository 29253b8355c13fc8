// The arena as the C API knows it: a heap with one borrowed block space. All of it is made anew
// when the arena's epoch changes, or libgc's rule for interior pointers.
#pragma once

#include "client/bindings/common/member.h"
#include "client/bindings/libgc/arena.h"

namespace gcoffload::libgc {

class ArenaSpace : public binding::Member {
 public:
  ArenaSpace(const Arena& arena, bool interior_pointers, const binding::Settings& settings,
             binding::Tally& tally);

  bool IsCurrent(bool interior_pointers) const;
  // With the arena shared and locked. Calls malloc.
  Reason Borrow(bool track_writes);

  gco_space* space() const { return space_; }
  AddressRange addresses() const { return {arena_.addresses().begin, info_.size}; }
  const uint64_t* marks() const { return info_.marks; }
  bool interior_pointers() const { return interior_pointers_; }

 private:
  const Arena& arena_;
  const uint64_t epoch_;
  const bool interior_pointers_;
  gco_space* space_ = nullptr;
  gco_space_info info_{sizeof info_};
};

}  // namespace gcoffload::libgc
