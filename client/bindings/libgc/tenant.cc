#include "client/bindings/libgc/tenant.h"

#include "client/bindings/common/counters.h"
#include "client/bindings/common/settings.h"
#include "client/bindings/libgc/libgc.h"
#include "client/lib/session/real_cause.h"

namespace gcoffload::libgc {

Tenant::Tenant(const Arena& arena, bool interior_pointers, uint32_t stall_ms)
    : arena_(arena), epoch_(arena.epoch()), interior_pointers_(interior_pointers) {
  const gco_heap_options options{.struct_size = sizeof options,
                                 .flags = GCO_HEAP_NO_LOCAL_MARKING | GCO_HEAP_ALWAYS_OFFLOAD,
                                 .outside = GCO_POLICY_IGNORE,
                                 .stall_ms = stall_ms,
                                 .budget_ms = binding::BudgetMs(stall_ms)};
  const gco_encoding_desc words{.struct_size = sizeof words, .flags = GCO_ENCODING_CONSERVATIVE};
  if (gco_heap_create(&options, &heap_) == GCO_OK &&
      gco_encoding_add(heap_, &words, nullptr) != GCO_OK) {
    gco_heap_destroy(std::exchange(heap_, nullptr));
  }
}

bool Tenant::IsCurrent(bool interior_pointers) const {
  return epoch_ == arena_.epoch() && interior_pointers_ == interior_pointers &&
         gco_heap_is_shared(heap_) != 0;
}

uint32_t Tenant::Connect() {
  if (heap_ == nullptr) return binding::kOutOfMemory;
  if (gco_heap_maintain(heap_) == GCO_OK) return GCO_FALLBACK_NONE;
  gco_prepare(heap_, 0);  // only a cycle's report has the reason
  const uint32_t reason = Release();
  return reason != GCO_FALLBACK_NONE ? reason : uint32_t{GCO_FALLBACK_NO_DAEMON};
}

uint32_t Tenant::Borrow(bool track_writes) {
  if (space_ != nullptr) return GCO_FALLBACK_NONE;
  const gco_space_desc desc{
      .struct_size = sizeof desc,
      .flags = GCO_SPACE_NEAR_MISSES |
               (interior_pointers_ ? uint32_t{GCO_SPACE_INTERIOR_POINTERS} : 0U) |
               (track_writes ? uint32_t{GCO_SPACE_TRACK_WRITES} : 0U),
      .kind = GCO_SPACE_BLOCKS,
      .memory = GCO_MEMORY_BORROWED,
      .address = reinterpret_cast<void*>(Raw(arena_.used().begin)),
      .size = arena_.capacity(),
      .fd = arena_.file().get(),
      .granule = kGranule,
      .block_size = kBlockSize};
  if (gco_space_create(heap_, &desc, &space_) != GCO_OK) {
    return client::RealCause(GCO_FALLBACK_NO_SHARED_MEMORY, Status::FromErrno("a space"));
  }
  gco_space_info_get(space_, &info_);
  return GCO_FALLBACK_NONE;
}

uint32_t Tenant::Release() {
  gco_report report{sizeof report};
  if (gco_release(heap_) != GCO_OK || gco_report_get(heap_, &report) != GCO_OK) {
    return GCO_FALLBACK_DAEMON_ERROR;
  }
  return report.fallback;
}

}  // namespace gcoffload::libgc
