// Shenandoah's second walk of the heap, which points references at the evacuated copies. The daemon
// lists the slots that need it, HotSpot's closure updates those, and its task then passes over the
// regions that are done.
//
// Why no slot is missed while the program runs:
//
//   From the end of evacuation the program stores only references to copies: it loads through a
//   barrier, and heals an array or a clone's source before copying it. So a slot that still needs
//   an update has had its value since before the daemon's cycle began, and is listed whenever the
//   daemon reads it. The update is HotSpot's own compare-and-swap, which leaves a newer value
//   alone.
//
//   The daemon knows only marked objects. Those made or evacuated since the mark began lie between
//   a region's top-at-mark-start and its watermark, so a region that has any is left to HotSpot.
//   So is one that may have a stack chunk, whose slots no row describes.
//
//   A region's watermark is lowered only when all listed slots are updated, and that is all that
//   HotSpot is told. After a failure at any earlier step, it walks every region as usual.
#pragma once

#include "client/bindings/hotspot/collectors/shenandoah/shenandoah_heap.h"
#include "client/bindings/hotspot/common_parts.h"
#include "client/bindings/hotspot/gang.h"
#include "client/bindings/hotspot/jvm/hooks.h"
#include "client/bindings/hotspot/jvm/safepoints.h"

namespace gcoffload::hotspot {

// One run of the task.
struct UpdatePass {
  struct Suspect {
    Slot word;
    Address target;
  };

  uint32_t workers = 0;
  Clock::time_point start = Clock::now();
  std::atomic<double> cpu_seconds = 0;
  std::optional<binding::Seconds> work;  // for the policy, if the heap could be surveyed
  Reason reason = kSmallHeap;
  Regions searched;  // the others are empty
  std::vector<uint8_t> evacuated;
  uint64_t used_bytes = 0;

  std::optional<DaemonCycle> cycle;
  Clock::time_point listed_at;
  std::span<void* const> slots;
  std::atomic<size_t> claimed = 0;
  std::atomic<size_t> updated = 0;
  std::atomic<bool> is_updating = false;
  std::vector<Suspect> suspects;
};

class ReferenceUpdate {
 public:
  ReferenceUpdate(Common& common, ShenandoahHeap& heap, const Collector::Traits& traits);

  TaskHook Hook();
  // Each cycle has one update at most, though its workers may come one by one.
  void NoteCycle() { is_due_ = true; }

 private:
  using Pass = UpdatePass;

  void Work(const Collector::Work& work);
  void Begin(Pass& pass);
  void Survey(Pass& pass);
  void Search(Pass& pass);
  void LeaveToHotSpot(Pass& pass, size_t region) const;
  void TakePart(Pass& pass);
  void Update(std::span<void* const> slots) const;
  void Finish(Pass& pass);
  void ListSuspects(Pass& pass) const;
  void CountMissed(const Pass& pass) const;
  void End(Pass& pass);

  Common& common_;
  ShenandoahHeap& heap_;
  const Collector::Traits& traits_;
  const Safepoints safepoints_;
  const Address vtable_;
  void (*const do_oop_)(const Address* closure, void* slot);
  binding::Policy policy_{binding::Policy::Goal::kLittleCpu};
  bool layout_is_unknown_ = false;
  std::atomic<bool> is_due_ = false;
  Gathering<Pass> pass_;
};

}  // namespace gcoffload::hotspot
