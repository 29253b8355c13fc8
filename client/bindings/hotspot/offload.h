// One cycle's marking, with the daemon doing the bulk of it.
//
// HotSpot's workers run their own task, and so find the roots. But each object that they would scan
// is set aside, marked and unscanned, so their loop soon ends. Then comes a round:
//
//   1. The first worker gives those objects to the daemon, which marks all that they reach.
//   2. The workers import its marks.
//   3. They hand HotSpot the classes that the daemon saw, and the objects that need more than a
//      mark, and run its loop again. It discovers References, follows class loaders and drains the
//      mutators' logs, and what it would scan is set aside for the next round.
//
// Shenandoah also marks, more weakly, what a finalizer would reach. That may be most of the heap
// until the rounds have marked it, so HotSpot gets those objects back only after the last.
//
// At every step each marked object has been scanned, or is on a list of HotSpot's or of ours. So
// after any failure the workers scan what they had set aside, and HotSpot carries on from there.
//
// Shenandoah runs its task again whenever the mutators' unfinished logs hold more, which may lead
// to most of the heap. Nothing says which run is the last, so the daemon's cycle ends with each. A
// later run that needs the daemon begins another, in which all that has been imported is preset.
#pragma once

#include <barrier>

#include "client/bindings/hotspot/fallback.h"
#include "client/bindings/hotspot/jvm/barrier_log.h"
#include "client/bindings/hotspot/jvm/safepoints.h"
#include "client/bindings/hotspot/snapshot.h"

namespace gcoffload::hotspot {

class Offload {
 public:
  // With safepoints held off. These two throw what Attempt catches.
  Offload(Scene& scene, DescribedHeap& described, const Terminator& terminator,
          const Safepoints& safepoints, std::span<const ScanTable* const> tables);
  // Without. Unless it throws, each of the terminator's workers must then call Run.
  // Once HotSpot has cancelled the cycle, a closure may still take `patience`.
  void Start(std::optional<Due> due, binding::Seconds patience);
  // The same for a later run of the task, unless it returns false.
  bool Resume(const Terminator& terminator);

  void Run(uint32_t worker, const Collector::Work& work) noexcept;

  // These are for when all have run.

  // Why the daemon's part was cut short, if it was.
  Reason reason() const { return reason_; }
  bool has_imported() const { return rounds_ != 0; }
  const Import& import() const { return import_; }
  // Null for a worker that was never offered an object.
  Closure* ClosureOf(uint32_t worker);

 private:
  struct alignas(64) Worker final : ScanListener {
    bool Take(const ScanTable& table, Address original, Address object,
              Address klass) noexcept override;
    size_t Withhold(Address reader, std::span<Address> entries) noexcept override;

    const Offload* offload = nullptr;
    std::optional<Closure> closure;
    std::vector<Address> set_aside;
    std::vector<Address> mirrors;  // among those: the daemon scans them, but HotSpot must too
    std::optional<LogReader> log_reader;
    std::vector<Address> withheld;
    std::optional<Closure> weak_closure;
    std::vector<Address> weakly_marked;
    uint64_t allowance = 0;
  };
  enum class Step { kImport, kScanWeakly, kGiveBack, kEnd };

  void Describe();
  void Divert();
  bool IsLongUnmarkedArray(Address object) const;
  Step Lead();
  void CheckView();
  bool MustGiveUp();
  void RunClosure();
  void Stop();
  void EndLap(gco_vm_phase phase);
  void ScanSetAside(Worker& worker);
  // Calls `step` with safepoints held off until it returns false, and lets them pass in between.
  template <typename Function>
  void InSteps(Function step);

  Scene& scene_;
  Collector& collector_ = scene_.collector;
  DescribedHeap& described_;
  Terminator terminator_;
  const Safepoints& safepoints_;
  const std::span<const ScanTable* const> tables_;
  std::optional<DaemonCycle> cycle_;
  std::optional<Snapshot> snapshot_;
  Import import_;
  std::vector<Worker> workers_;
  std::barrier<> barrier_;

  binding::Seconds patience_{};
  std::optional<Clock::time_point> cancelled_at_;
  Clock::time_point lap_;  // the first worker's
  bool diverted_ = false;
  bool holds_weakly_marked_ = true;
  Step step_ = Step::kEnd;
  uint32_t rounds_ = 0;
  Reason reason_ = kNoReason;
};

}  // namespace gcoffload::hotspot
