// What the daemon and the client library ask of an engine.
#pragma once

#include <memory>

#include "kernels/cycle/frontier.h"
#include "kernels/cycle/job_control.h"
#include "kernels/cycle/ledger.h"
#include "kernels/cycle/mark_changes.h"
#include "kernels/cycle/slow_objects.h"
#include "kernels/cycle/timings.h"
#include "kernels/model/model.h"
#include "kernels/model/slot_search.h"

namespace gcoffload {

// What an engine has to say of a cycle. It adds to these from closure to closure.
struct CycleStats {
  uint64_t marked_objects = 0;
  uint64_t uploaded_bytes = 0;
  Clock::duration workers_cpu{};  // of the CPU engine's threads
  uint32_t closures = 0;
  uint32_t batch_size = 0;  // the most tenants that were being marked at once
  bool used_gpu = false;
  char engine_reason[160] = "";
  SlowObjects slow_objects;
};

// One closure of one tenant.
struct Job {
  const Model& model;
  Ledger& ledger;
  Frontier& frontier;
  MarkChanges& changes;
  PhaseTimings& timings;
  CycleStats& stats;
  JobControl control;
  uint32_t strong;  // the weak classes that count as strong
  Fault fault{};    // set, along with kDataLoss, if the heap contradicts its description
  // Set by an engine that has itself written all of `changes.in_closure()` to the spaces'
  // `published` marks, and cleared by one that marks more afterwards.
  bool published = false;
  uint32_t most_workers = kMaxWorkers;  // of the CPU engine
  bool in_background = false;           // the VM's threads are running; otherwise this is a pause
  Deadline due = Deadline::max();       // when the VM's heap will be full, if it has said
  Forecast* forecast = nullptr;         // given along with `due`
};

// An engine's state for one tenant, kept from cycle to cycle. One thread at a time calls it, and it
// is destroyed before its engine.
class Tracer {
 public:
  virtual ~Tracer() = default;

  // A cycle begins. The marks are clear, unless this is the CPU engine, and gain the bits of the
  // job's `changes` before each Trace. The model and the memory that it points to stay as they are
  // until Release, and the tracer may read them in the background until then.
  virtual void Prepare(const Model& /*model*/) {}

  // These concern an engine that keeps a copy of the heap. Writes are named before the Prepare or
  // Trace that must see them, and need not lie in any space. Spaces that do not track writes may
  // have changed anywhere between cycles; after ForgetWrites, so may the others.
  virtual bool keeps_copies() const { return false; }
  virtual void NoteWrites(std::span<const AddressRange> /*writes*/) {}
  virtual void ForgetWrites() {}

  // Blocks until the frontier is empty and the ledger has no further round, or until an error. On
  // success the model's marks and the job's `changes` are up to date.
  virtual Status Trace(Job& job) = 0;

  // Fills the empty `found` from the marked objects, in any order. It changes nothing of the job
  // but its timings and statistics.
  virtual Status FindSlots(Job& job, const SlotQuery& query, PageVector<VmAddress>& found) = 0;

  // Between two closures the model is compiled again, with the same spaces. As after Release, the
  // tracer reads nothing in between. The marks stay, and all lie in the sheets of `marked`.
  virtual void Suspend() = 0;
  virtual void Resume(const Model& /*model*/, const SheetSet& /*marked*/) {}

  // The cycle is over. Once this returns, the tracer reads none of the tenant's memory.
  virtual void Release() {}

  // Between cycles: memory of earlier cycles, their marks included, is about to be unmapped, so
  // nothing may stay pinned. A pin would silently keep the old pages.
  virtual void ForgetMemory() {}
  // The same, where only bitmaps of marks go.
  virtual void ForgetBitmaps() { ForgetMemory(); }
};

// Traces for any number of tenants at once. Thread-safe.
class Engine {
 public:
  virtual ~Engine() = default;
  virtual std::unique_ptr<Tracer> NewTracer() = 0;
};

}  // namespace gcoffload
