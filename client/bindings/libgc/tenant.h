// The arena as the C API knows it: a heap with one borrowed block space. All of it is made anew
// when the arena's epoch changes, or libgc's rule for interior pointers.
#pragma once

#include <gcoffload.h>

#include "client/bindings/libgc/arena.h"

namespace gcoffload::libgc {

class Tenant {
 public:
  Tenant(const Arena& arena, bool interior_pointers, uint32_t stall_ms);
  Tenant(const Tenant&) = delete;
  Tenant& operator=(const Tenant&) = delete;
  ~Tenant() { gco_heap_destroy(heap_); }

  bool IsCurrent(bool interior_pointers) const;

  // These call malloc, and return why the daemon cannot mark, or GCO_FALLBACK_NONE. Connect comes
  // first, so that the arena is not shared for nothing. Borrow needs it shared and locked.
  uint32_t Connect();
  uint32_t Borrow(bool track_writes);

  // Ends a cycle, and says why the daemon did not finish it.
  uint32_t Release();

  gco_heap* heap() const { return heap_; }
  gco_space* space() const { return space_; }
  AddressRange addresses() const { return {arena_.used().begin, info_.size}; }
  const uint64_t* marks() const { return info_.marks; }
  bool interior_pointers() const { return interior_pointers_; }

 private:
  const Arena& arena_;
  const uint64_t epoch_;
  const bool interior_pointers_;
  gco_heap* heap_ = nullptr;
  gco_space* space_ = nullptr;
  gco_space_info info_{sizeof info_};
};

}  // namespace gcoffload::libgc
