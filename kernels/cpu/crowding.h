// Whether a marker would keep another thread from a core, or from its CPU quota.
//
// Lowering the markers' priority cannot do this job. The kernel weighs it only within one cgroup,
// and a VM's is seldom the daemon's; and it spares no quota. An unprivileged thread cannot raise it
// again. And a starved marker would sit on its share of the closure, and on locks that a pause
// needs, for a second or more. So markers keep their priority, and step aside by themselves,
// holding nothing.
#pragma once

#include "kernels/cpu/cpu_quota.h"

namespace gcoffload {

class Crowding {
 public:
  // From any running thread, which counts itself among those that want a core.
  virtual bool IsCrowded() const = 0;

 protected:
  ~Crowding() = default;
};

// Crowded while more of the host's threads can run than this process has cores, or its cgroup's
// quota is nearly spent. Where the kernel does not say, never.
class HostCrowding final : public Crowding {
 public:
  HostCrowding();
  bool IsCrowded() const override;

 private:
  bool LacksCores() const;

  mutable CpuQuota quota_;
  const Descriptor load_;
  const int cores_;
};

}  // namespace gcoffload
