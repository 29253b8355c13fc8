// Builds the record of a tenant's open cycle, and the report in it.
#pragma once

#include "gcoffload/v1/admin.pb.h"
#include "kernels/cycle/engine.h"

namespace gcoffload::daemon {

class CycleRecorder {
 public:
  PhaseTimings& timings() { return timings_; }
  const PhaseTimings& timings() const { return timings_; }

  // Returns the time at which the cycle began.
  Clock::time_point Begin();
  void AddCall(Phase phase, Clock::time_point start, Clock::duration cpu);
  void AddVmPhases(const v1::ReleaseRequest& request);
  bool failed() const { return !record_.error().empty(); }
  void Fail(const Status& why);
  // All but whose it is.
  v1::CycleRecord End(const CycleStats& stats, uint64_t heap_bytes, bool concurrent);

 private:
  Clock::time_point start_;
  PhaseTimings timings_;
  v1::CycleRecord record_;
};

}  // namespace gcoffload::daemon
