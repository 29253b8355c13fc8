#include "client/bindings/hotspot/gpu_tracking.h"

#include <gcoffload.h>

#include "client/bindings/common/sandbox.h"
#include "client/bindings/common/system_calls.h"

namespace gcoffload::hotspot {
namespace {

using format::kChunkSize;

// Tracking outlasts a cycle on a GPU by this many, as starting again costs a whole upload, and
// Shenandoah's reruns may be too small for one.
constexpr uint32_t kCyclesTracked = 8;

}  // namespace

void GpuTracking::NoteCycle(bool used_gpu) {
  cycles_left_ = used_gpu ? kCyclesTracked : std::max(cycles_left_, 1U) - 1;
}

bool GpuTracking::IsWanted() {
  if (cycles_left_ == 0 || !binding::SandboxAllows(binding::Need::kTrackingWrites)) return false;
  if (!kernel_tracks_) kernel_tracks_ = gco_tracking_check() == GCO_OK;
  return *kernel_tracks_;
}

// The kernel tracks a huge page as one. Dropping its entry loses no bytes, and it stays huge for
// the daemon.
void GpuTracking::SplitHugePages(Extent extent) {
  const Extent reserved = jvm_.reserved();
  split_.resize(DivideRoundingUp(reserved.size, kChunkSize));
  kernel::Advise(&At(extent.start), extent.size, MADV_NOHUGEPAGE);
  for (size_t chunk = (extent.start - reserved.start) / kChunkSize;
       reserved.start + chunk * kChunkSize < extent.end(); ++chunk) {
    split_[chunk] = true;
    if (!heap_.IsHuge(chunk)) continue;
    kernel::Advise(&At(reserved.start + chunk * kChunkSize), kChunkSize, MADV_DONTNEED);
  }
}

void GpuTracking::RestoreHugePages() {
  const Extent reserved = jvm_.reserved();
  for (size_t chunk = 0; chunk < split_.size(); ++chunk) {
    if (!split_[chunk]) continue;
    const uint64_t offset = chunk * kChunkSize;
    kernel::Advise(&At(reserved.start + offset), std::min(kChunkSize, reserved.size - offset),
                   MADV_HUGEPAGE);
    if (heap_.IsHuge(chunk)) heap_.MakeHuge(chunk);
  }
  split_.clear();
}

}  // namespace gcoffload::hotspot
