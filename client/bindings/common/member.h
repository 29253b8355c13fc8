// This process as a tenant of the daemon: a heap of the C API, in a runtime that has its own
// marker.
#pragma once

#include <gcoffload.h>

#include "client/bindings/common/policy.h"
#include "client/bindings/common/settings.h"
#include "client/bindings/common/tally.h"

namespace gcoffload::binding {

// Calls must not overlap, and all but Release and DaemonCpu call malloc.
class Member {
 public:
  Member(const Settings& settings, Tally& tally, gco_policy outside);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() { gco_heap_destroy(heap_); }

  // Null if there was no memory for it.
  gco_heap* heap() const { return heap_; }
  // A fork makes the library give a heap up, and it must then be made anew.
  bool IsUsable() const { return heap_ != nullptr && gco_heap_is_shared(heap_) != 0; }

  Reason Join();
  // Between cycles. Why the daemon was out of reach at the last try, if it was.
  Reason Absence() const { return static_cast<Reason>(gco_heap_absence(heap_)); }
  // Ends a cycle, and says why the daemon did not finish it.
  Reason Release();
  // What the cycle that was last released took of the daemon's threads.
  Seconds DaemonCpu() const { return std::chrono::nanoseconds(gco_daemon_cpu_ns(heap_)); }
  // Between cycles. Tells the daemon what the tally has that it has not heard.
  void GiveAccount();

 private:
  Tally& tally_;
  gco_heap* heap_ = nullptr;
};

}  // namespace gcoffload::binding
