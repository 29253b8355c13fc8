// One tenant's collection, whichever engine and process it runs in. Nothing here calls malloc.
// The caller owns the marks, clears them before Prepare, and keeps the calls in order.
#pragma once

#include "kernels/cycle/engine.h"
#include "kernels/cycle/rescanner.h"

namespace gcoffload {

Status CheckQuery(const SlotQuery& query, size_t encodings);

class Cycle {
 public:
  explicit Cycle(Tracer& tracer, uint64_t max_items = UINT64_MAX)
      : tracer_(tracer), max_items_(max_items) {}

  // The arrays of `image` must stay as they are until Release. On failure no cycle has begun.
  Status Prepare(const HeapImage& image, const JobControl& control = {});

  // For a cycle whose earlier closures ran elsewhere; see Ledger::Restore.
  Status Restore(std::span<const format::Item> listed) { return ledger_.Restore(listed); }

  // A concurrent cycle takes a new description between closures. After Suspend the old one is no
  // longer read. `marked` is for an engine that keeps a copy of the marks.
  void Suspend() { tracer_.Suspend(); }
  Status CheckContinues(const HeapImage& image) const;
  Status Resume(const HeapImage& image, const SheetSet& marked, const JobControl& control = {});

  // For the next closure; see Rescanner::Add.
  Status AddRescans(std::span<const AddressRange> written) { return rescanner_.Add(written); }
  // For every later closure.
  void LimitWorkers(uint32_t most) { most_workers_ = most; }
  void SetUrgency(bool in_background, Deadline due, Forecast* forecast = nullptr) {
    in_background_ = in_background;
    due_ = due;
    forecast_ = forecast;
  }

  // Copies and then checks the roots, so they may lie in a tenant's memory.
  Status AddRoots(std::span<const format::Root> roots, const JobControl& control = {});
  size_t root_count() const { return frontier_.roots.size(); }

  // Each leaves its result in list(). After a failure only Release may follow. Of the phases, only
  // those inside the closure are timed here.
  Status Closure(uint32_t strong, bool list_pending, PhaseTimings& timings,
                 const JobControl& control = {});
  Status PostClosure(uint32_t strengths) { return ledger_.ListDead(model_.view(), strengths); }
  std::span<const format::Item> list() const { return ledger_.list(); }

  // The query's targets are copied, so they may lie in a tenant's memory.
  Status FindSlots(SlotQuery query, PhaseTimings& timings, const JobControl& control = {});
  std::span<const VmAddress> slots() const { return slots_; }

  void Release();

  // For the caller to add its presets to.
  MarkChanges& changes() { return changes_; }
  // The sheets that the last closure changed, presets included, and has published if it could.
  std::span<const format::ChunkSheets> changed() const { return changed_; }

  const Model& model() const { return model_; }
  const CycleStats& stats() const { return stats_; }

 private:
  Job NewJob(uint32_t strong, PhaseTimings& timings, const JobControl& control);

  Tracer& tracer_;
  const uint64_t max_items_;
  Model model_;
  MarkChanges changes_;
  Ledger ledger_{changes_};
  Frontier frontier_;
  Rescanner rescanner_;
  uint32_t most_workers_ = kMaxWorkers;
  bool in_background_ = false;
  Deadline due_ = Deadline::max();
  Forecast* forecast_ = nullptr;
  PageVector<format::ChunkSheets> changed_;
  PageVector<uint8_t> targets_;
  PageVector<VmAddress> slots_;
  size_t most_roots_ = 0;
  CycleStats stats_;
};

}  // namespace gcoffload
