#include "kernels/routing/router.h"

#include <algorithm>
#include <cstdio>

namespace gcoffload::routing {
namespace {

// Less than this says more about fixed costs than about a rate.
constexpr double kLeastObjects = 1 << 16;
constexpr double kLeastBytes = 1 << 22;

// Shenandoah follows a cycle with a few that mark only what is left, and say nothing of the next.
constexpr double kMinorShare = 1.0 / 8;
constexpr uint32_t kMostMinorCycles = 8;

}  // namespace

void CostRouter::Rate::Blend(double sample) {
  ns = measured ? (ns + sample) / 2 : sample;
  measured = true;
}

CostRouter::CostRouter(const cuda::Tuning& tuning)
    : tuning_(tuning),
      pinned_{{1e3 / tuning.guess_upload_mb_per_s}, {0}},
      per_gpu_object_{1e3 / tuning.guess_objects_per_us} {}

Route CostRouter::Choose(const Habits& habits, const Demand& demand) {
  if (habits.cpu_ns_per_object == 0) {
    return {Route::kCpu, "the first cycle measures the heap on the CPU"};
  }
  const std::lock_guard lock(mutex_);
  const double cpu_ns = habits.objects * habits.cpu_ns_per_object;
  // A first upload is always staged. After a second, this heap's chunks change too fast to pin.
  const LinkRates& link = pinning_fails_ || habits.staged_uploads > 1 ? staged_ : pinned_;
  const auto bytes = static_cast<double>(demand.upload_bytes);
  const double upload_ns = bytes * link.wall.ns;
  const double fixed_ns = tuning_.guess_fixed_us * 1e3;
  const double rate = habits.gpu_ns_per_object != 0 ? habits.gpu_ns_per_object : per_gpu_object_.ns;
  const double gpu_ns = fixed_ns + upload_ns + habits.narrow_ns +
                        std::max(habits.objects - habits.narrow_objects, 0.0) * rate;
  char reason[160];
  if (demand.in_background && std::max(cpu_ns, gpu_ns) <= demand.ns_left) {
    const double cpu_core_ns = habits.objects * habits.cpu_core_ns_per_object;
    const double gpu_core_ns = fixed_ns + bytes * link.core.ns + habits.narrow_core_ns;
    std::snprintf(reason, sizeof reason,
                  "estimated %.1f ms of CPU time on the CPU and %.1f ms on the GPU, both in time",
                  cpu_core_ns / 1e6, gpu_core_ns / 1e6);
    return {gpu_core_ns < cpu_core_ns ? Route::kCpuThenGpu : Route::kCpu, reason};
  }
  std::snprintf(reason, sizeof reason,
                "estimated %.1f ms on the CPU and %.1f ms on the GPU (upload %.1f, CPU tail %.1f)",
                cpu_ns / 1e6, gpu_ns / 1e6, upload_ns / 1e6, habits.narrow_ns / 1e6);
  return {gpu_ns < cpu_ns ? Route::kCpuThenGpu : Route::kCpu, reason};
}

void CostRouter::LearnLink(const CycleCost& cost, Habits& habits) {
  if (cost.uploaded_bytes < kLeastBytes) return;
  const bool staged = 2 * cost.staged_bytes > cost.uploaded_bytes;
  habits.staged_uploads = staged ? habits.staged_uploads + 1 : 0;
  const std::lock_guard lock(mutex_);
  LinkRates& link = staged ? staged_ : pinned_;
  link.wall.Blend(cost.upload_ns / cost.uploaded_bytes);
  link.core.Blend(cost.upload_core_ns / cost.uploaded_bytes);
  if (!staged || !cost.pinning_unfinished) pinning_fails_ = staged;
}

void CostRouter::Learn(const CycleCost& cost, Habits& habits) {
  LearnLink(cost, habits);
  const double objects = cost.cpu_objects + cost.gpu_objects;
  if (objects == 0) return;
  if (objects < kMinorShare * habits.objects && ++habits.minor_cycles <= kMostMinorCycles) return;
  habits.minor_cycles = 0;
  habits.objects = objects;
  if (cost.gpu_objects == 0) {
    habits.cpu_ns_per_object = cost.cpu_ns / cost.cpu_objects;
    habits.cpu_core_ns_per_object = cost.cpu_core_ns / cost.cpu_objects;
  } else {
    habits.gpu_ns_per_object = cost.gpu_ns / cost.gpu_objects;
  }
  if (cost.meant_for_gpu) {
    habits.narrow_ns = cost.cpu_ns;
    habits.narrow_core_ns = cost.cpu_core_ns;
    habits.narrow_objects = cost.cpu_objects;
    habits.cpu_cycles = 0;
  } else if (++habits.cpu_cycles % tuning_.forget_cycles == 0) {
    // A heap's shape changes, so the GPU gets another try.
    habits.narrow_ns = habits.narrow_core_ns = habits.narrow_objects = habits.gpu_ns_per_object = 0;
    habits.staged_uploads = 0;
  }

  const std::lock_guard lock(mutex_);
  if (cost.gpu_objects >= kLeastObjects) per_gpu_object_.Blend(cost.gpu_ns / cost.gpu_objects);
}

}  // namespace gcoffload::routing
