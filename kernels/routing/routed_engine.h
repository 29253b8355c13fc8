// The engine of a daemon with GPUs. A router says which engines a cycle is for, and placement on
// which device. The CPU engine gets narrow frontiers, chains of ephemerons, and whatever a device
// cannot take.
#pragma once

#include "kernels/cpu/cpu_engine.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/sticky_error.h"
#include "kernels/routing/placement.h"
#include "kernels/routing/router.h"

namespace gcoffload::cuda {
class Scheduler;
}

namespace gcoffload::routing {

class RoutedEngine final : public Engine {
 public:
  RoutedEngine(CpuEngine& cpu, std::unique_ptr<Router> router, cuda::CudaOptions options);
  ~RoutedEngine() override;

  // Once, before all else. `on_failure` is called on any thread, at the first sticky error.
  Status Start(cuda::Devices devices, const std::function<void()>& on_failure);

  std::unique_ptr<Tracer> NewTracer() override;
  std::vector<cuda::CudaStatus> status() const;

 private:
  class RoutedTracer;

  CpuEngine& cpu_;
  const std::unique_ptr<Router> router_;
  const cuda::CudaOptions options_;
  std::optional<cuda::StickyError> error_;
  std::vector<std::unique_ptr<cuda::Scheduler>> schedulers_;
  std::unique_ptr<Placement> placement_;
};

}  // namespace gcoffload::routing
