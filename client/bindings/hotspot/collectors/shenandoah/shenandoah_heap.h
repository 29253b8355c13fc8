// What the agent knows of a ShenandoahHeap. All of it may throw Unserved.
#pragma once

#include "client/bindings/hotspot/collectors/collector.h"

namespace gcoffload::hotspot {

class ShenandoahHeap {
 public:
  enum class Use { kNone, kObjects, kRestOfObject, kEvacuated };

  explicit ShenandoahHeap(const Jvm& jvm) : jvm_(jvm) {}

  uint32_t region_shift() const { return At<uint32_t>(region_shift_); }
  // Each up to its top-at-mark-start. Before any of the calls below.
  Regions MarkedRegions();

  Address context() const { return context_; }
  TwoStrengthBitmap bitmap() const;

  // Whether the heap has filled, so that a pause is to finish the cycle.
  bool IsCancelled() const {
    std::array<Address, 2> terminator{0, jvm_.heap()};  // a vtable, which is not used, and the heap
    return is_cancelled_(terminator.data());
  }

  // These two are for the updating of references.
  Use UseOf(size_t region) const;
  // Objects from there on refer to nothing that was evacuated.
  Address& WatermarkOf(size_t region);

  // The pacer stalls a thread that allocates faster than the collector reports progress, and hears
  // of none while the daemon works. This lets the program have half of the free space meanwhile.
  void AdvancePacer(uint64_t used_bytes);

 private:
  Address RegionAt(size_t index) const {
    return At(At(jvm_.heap() + regions_) + index * kWordBytes);
  }
  int32_t State(const std::string& name) const {
    return structs_.Int("ShenandoahHeapRegion::" + name);
  }
  std::vector<Address> Fields() const;
  void FindContext();
  void FindWatermark();

  const Jvm& jvm_;
  const VmStructs& structs_ = jvm_.structs();
  const Address region_shift_ = structs_.Field("ShenandoahHeapRegion", "RegionSizeBytesShift");
  const uint64_t regions_ = structs_.Field("ShenandoahHeap", "_regions");
  const uint64_t state_ = structs_.Field("ShenandoahHeapRegion", "_state");
  const std::array<int32_t, 4> with_objects_{State("_regular"), State("_pinned"),
                                             State("_humongous_start"),
                                             State("_pinned_humongous_start")};
  const int32_t rest_of_object_ = State("_humongous_cont");
  const std::array<int32_t, 2> evacuated_{State("_cset"), State("_pinned_cset")};
  const bool paces_ = jvm_.Flag("ShenandoahPacing");
  intptr_t (*const pacers_epoch_)(Address pacer) =
      jvm_.libjvm().Function<intptr_t(Address)>("_ZN15ShenandoahPacer5epochEv");
  void (*const unpace_)(Address pacer, intptr_t epoch, size_t words) =
      jvm_.libjvm().Function<void(Address, intptr_t, size_t)>(
          "_ZN15ShenandoahPacer16unpace_for_allocElm");
  bool (*const is_cancelled_)(void* terminator) = jvm_.libjvm().Function<bool(void*)>(
      "_ZN30ShenandoahTerminatorTerminator23should_exit_terminationEv");
  Address context_ = 0;
  Address pacer_ = 0;
  uint64_t watermark_ = 0;
};

}  // namespace gcoffload::hotspot
