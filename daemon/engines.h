// The engines that this daemon has, and why it has no more.
#pragma once

#include "daemon/config/options.h"
#include "gcoffload/v1/admin.pb.h"
#include "kernels/routing/routed_engine.h"

namespace gcoffload::daemon {

class Engines {
 public:
  // Throws if `options` demands a GPU and there is none. `on_failure` is called at a sticky
  // error, which ends every GPU.
  Engines(const Options& options, const cuda::DeviceOpener& open,
          const std::function<void()>& on_failure);

  std::unique_ptr<Tracer> NewTracer();
  void Describe(v1::DaemonStatus& status) const;

 private:
  const std::string setting_;
  CpuEngine cpu_;
  std::unique_ptr<routing::RoutedEngine> routed_;
  std::string gpu_unused_reason_;
};

}  // namespace gcoffload::daemon
