#include "client/bindings/common/member.h"

namespace gcoffload::binding {

Member::Member(const Settings& settings, Tally& tally, gco_policy outside) : tally_(tally) {
  // A cycle's budget grows with the time that a stall may take, in the ratio of their defaults.
  const gco_heap_options options{.struct_size = sizeof options,
                                 .flags = GCO_HEAP_NO_LOCAL_MARKING | GCO_HEAP_ALWAYS_OFFLOAD,
                                 .outside = outside,
                                 .stall_ms = settings.stall_ms,
                                 .budget_ms = 4 * std::min(settings.stall_ms, UINT32_MAX / 4)};
  gco_heap_create(&options, &heap_);
}

Reason Member::Join() {
  if (heap_ == nullptr) return kOutOfMemory;
  if (gco_heap_maintain(heap_) == GCO_OK) return kNoReason;
  gco_prepare(heap_, 0);  // only a cycle's report has the reason
  const Reason reason = Release();
  return reason != kNoReason ? reason : kNoDaemon;
}

Reason Member::Release() {
  gco_report report{sizeof report};
  if (gco_release(heap_) != GCO_OK || gco_report_get(heap_, &report) != GCO_OK) return kDaemonError;
  const auto reason = static_cast<Reason>(report.fallback);
  if (reason != kNoReason) tally_.NoteTold(reason);
  if (report.fallback == GCO_FALLBACK_VERSION) tally_.Note(report.reason);
  return reason;
}

void Member::GiveAccount() {
  if (heap_ == nullptr) return;
  gco_heap_maintain(heap_);
  Tally::Account account;
  while (tally_.TakeAccount(account)) {
    const gco_account told{.struct_size = sizeof told,
                           .own_cycles = account.cycles,
                           .reason = account.cycles != 0 ? NameOf(account.reason) : nullptr,
                           .detail = account.note.data(),
                           .saved_cpu_ns = account.saved_cpu_ns};
    gco_heap_account(heap_, &told);
  }
}

}  // namespace gcoffload::binding
