// Holds safepoints off on a concurrent GC thread, as HotSpot's own marking does. Objects, regions
// and classes can be read only meanwhile, and nothing may wait for the daemon or another thread.
#pragma once

#include "client/bindings/hotspot/jvm/libjvm.h"

namespace gcoffload::hotspot {

class Safepoints {
 public:
  // For a thread that runs inside a safepoint, and has nothing to hold off.
  Safepoints() = default;
  explicit Safepoints(const Libjvm& libjvm)
      : join_(libjvm.Function<void()>("_ZN20SuspendibleThreadSet4joinEv")),
        leave_(libjvm.Function<void()>("_ZN20SuspendibleThreadSet5leaveEv")),
        wanted_(libjvm.Get("_ZN20SuspendibleThreadSet12_suspend_allE").address) {}

  class HeldOff {
   public:
    explicit HeldOff(const Safepoints& safepoints) : safepoints_(safepoints) {
      safepoints_.join_();
    }
    HeldOff(const HeldOff&) = delete;
    HeldOff& operator=(const HeldOff&) = delete;
    ~HeldOff() { safepoints_.leave_(); }

    // Lets a safepoint that is waiting pass.
    void Yield() const {
      if (safepoints_.wanted_ == 0 || !Acquire<bool>(safepoints_.wanted_)) return;
      safepoints_.leave_();
      safepoints_.join_();
    }

   private:
    const Safepoints& safepoints_;
  };

 private:
  void (*join_)() = [] {};
  void (*leave_)() = [] {};
  Address wanted_ = 0;
};

}  // namespace gcoffload::hotspot
