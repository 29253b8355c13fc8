#include "client/bindings/libgc/arena_space.h"

#include "client/bindings/libgc/libgc.h"
#include "client/lib/session/real_cause.h"

namespace gcoffload::libgc {

ArenaSpace::ArenaSpace(const Arena& arena, bool interior_pointers,
                       const binding::Settings& settings, binding::Tally& tally)
    : Member(settings, tally, GCO_POLICY_IGNORE),
      arena_(arena),
      epoch_(arena.epoch()),
      interior_pointers_(interior_pointers) {}

bool ArenaSpace::IsCurrent(bool interior_pointers) const {
  return epoch_ == arena_.epoch() && interior_pointers_ == interior_pointers && IsUsable();
}

Reason ArenaSpace::Borrow(bool track_writes) {
  if (space_ != nullptr) return kNoReason;
  const gco_space_desc desc{
      .struct_size = sizeof desc,
      .flags = GCO_SPACE_NEAR_MISSES |
               (interior_pointers_ ? uint32_t{GCO_SPACE_INTERIOR_POINTERS} : 0U) |
               (track_writes ? uint32_t{GCO_SPACE_TRACK_WRITES} : 0U),
      .kind = GCO_SPACE_BLOCKS,
      .memory = GCO_MEMORY_BORROWED,
      .address = reinterpret_cast<void*>(Raw(arena_.addresses().begin)),
      .size = arena_.file().size(),
      .fd = arena_.file().descriptor().get(),
      .granule = kGranule,
      .block_size = kBlockSize};
  if (gco_space_create(heap(), &desc, &space_) != GCO_OK) return binding::ReasonForError(errno);
  const gco_encoding_desc words{.struct_size = sizeof words, .flags = GCO_ENCODING_CONSERVATIVE};
  if (gco_encoding_add(heap(), &words, nullptr) != GCO_OK) {
    gco_space_destroy(std::exchange(space_, nullptr));
    return kOutOfMemory;
  }
  gco_space_info_get(space_, &info_);
  return kNoReason;
}

}  // namespace gcoffload::libgc
