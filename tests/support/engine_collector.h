// Collects a test heap on an engine in this process.
#pragma once

#include "kernels/cycle/cycle.h"
#include "shm/pages.h"
#include "tests/support/collector.h"

namespace gcoffload::test {

class EngineCollector final : public Collector {
 public:
  explicit EngineCollector(Engine& engine) : engine_(engine) {}

  Status Load(const TestHeap& heap) override;
  Status Prepare(const Step& step) override;
  Status Closure(const Step& step, std::vector<format::Item>& deferred) override;
  Status PostClosure(uint32_t strengths, std::vector<format::Item>& dead) override;
  Status FindSlots(const Step& step, std::vector<VmAddress>& found) override;
  std::vector<const uint64_t*> Marks() override;
  Status Release(uint64_t& marked_objects) override;
  void Unload() override;

  // One whole cycle with the first step of the loaded heap's script.
  Status Collect(const Step& prepare = {});

  // In a concurrent cycle, before a closure: takes the heap's description as it is now, and has
  // these bytes rescanned.
  Status Redescribe(std::span<const AddressRange> written);

  bool concurrent = false;
  JobControl control;
  PhaseTimings timings;           // of the last cycle
  std::vector<CycleStats> stats;  // of each cycle so far

 private:
  HeapImage Image() const;
  void NoteWrites(const Step& step);
  Status TakeInput(const Step& step);

  Engine& engine_;
  const TestHeap* heap_ = nullptr;
  std::unique_ptr<MarkedImage> description_;
  std::vector<Pages> bitmaps_;  // on pages of their own, as the daemon's are, so they can be pinned
  std::vector<SpaceImage> spaces_;
  std::unique_ptr<Tracer> tracer_;
  std::unique_ptr<Cycle> cycle_;
};

}  // namespace gcoffload::test
