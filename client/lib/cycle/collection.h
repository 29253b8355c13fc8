// A heap's cycles: the order of the phases, and who runs each.
//
// Fallback. The daemon can fail in any phase, and can go on writing to the exchange segment long
// after it was given up. So the VM reads nothing there but right after a successful answer, and all
// that the rest of a cycle depends on is in private memory:
//
//   the marks      as of the last successful closure, plus what the VM has preset since
//   the journal    weak slots and ephemerons still pending, and references already delivered
//   the input      roots and rescans added since that closure
//
// A closure changes these only once its whole list has arrived; that is its commit. To fall back
// is to abandon the session, give the journal to a local cycle, and repeat the call that failed.
#pragma once

#include <vector>

#include "client/lib/cycle/census_result.h"
#include "client/lib/cycle/journal.h"
#include "client/lib/cycle/verifier.h"
#include "client/lib/memory/heap.h"
#include "kernels/cpu/cpu_tracer.h"
#include "kernels/cycle/cycle.h"
#include "kernels/model/marked_objects.h"

namespace gcoffload::client {

class Collection {
 public:
  explicit Collection(Heap& heap);

  Status Prepare(uint32_t flags);
  RootBuffer* BeginRoots(uint32_t worker);
  uint64_t* PresetMarks(const gco_space& space);
  Status PresetRange(const gco_space& space, AddressRange range);
  Status NoteWrite(AddressRange range);
  Status PreClosure();
  Status Closure(uint32_t strong, gco_list* deferred);
  Status PostClosure(uint32_t strengths, gco_list& dead);
  Status FindSlots(const SlotQuery& query, gco_slots& found);
  Status NoteTime(uint32_t phase, uint64_t nanoseconds);
  Status Release();

  // For a concurrent cycle.
  void SetDue(Due due) { next_due_ = due; }
  Status StartClosure(uint32_t strong);
  // Nothing while it is running.
  std::optional<Status> PollClosure(gco_list* deferred);
  Status Rescan(gco_written* written);
  void NoteForRescan(AddressRange range);
  // These two may overlap the others. Their words guard nothing, so all is relaxed.
  void WaitForClosure(uint32_t timeout_ms) const;
  void Cancel() { cancelled_.store(true, std::memory_order_relaxed); }

  Status LastCensus(gco_census_result& result) const;
  Status Census(const CensusRequest& request);
  // The spaces have changed under what Census has compiled, or under the verifier too.
  void ForgetCensusModel() { census_cycle_ = 0; }
  void ForgetLastClosure() {
    ForgetCensusModel();
    verifier_.set_ready(false);
  }
  // A difference is kInternal.
  Status Verify() { return verifier_.Verify(heap_.Image()); }

  bool in_cycle() const { return stage_ != Stage::kIdle; }
  Status CheckBetweenCycles(const char* function) const;
  Status CheckDescribable(const char* function) const {
    return concurrent_ ? Status() : CheckBetweenCycles(function);
  }
  const gco_report& report() const { return report_; }
  uint64_t daemon_cpu_ns() const { return daemon_cpu_ns_; }
  const PhaseTimings& timings() const { return timings_; }
  const FallbackCounts& fallback_counts() const { return fallback_counts_; }

 private:
  enum class Stage { kIdle, kPrepared, kRooted, kRunning, kClosed, kFailed };

  bool Has(uint32_t flag) const { return (heap_.options().flags & flag) != 0; }
  Status Expect(const char* function, std::initializer_list<Stage> stages) const;
  Status Settle(const Status& status, Stage next);
  void TakeImage();
  Status Begin(uint32_t flags);
  Status BeginRemotely(gco_fallback& fallback);
  Status FallBack(gco_fallback fallback, const Status& why);

  // Runs `remote` while there is a session, and `local` if there is none or that fails.
  template <typename Remote, typename Local>
  Status RunPhase(Remote remote, Local local);

  Status CheckInput();
  bool NeedsJournal() const {
    return Has(GCO_HEAP_VERIFIABLE) || (session_ != nullptr && !Has(GCO_HEAP_NO_LOCAL_MARKING));
  }
  Status BeginClosure(uint32_t strong, bool in_background);
  Status EndClosure();
  Status CloseLocally(uint64_t& marked_objects);
  Status Commit();
  Status Deliver(Status status, gco_list* deferred);
  void ReleaseRemotely();

  bool in_concurrent_cycle() const { return concurrent_ && in_cycle(); }
  Status ExpectConcurrent(const char* function, std::initializer_list<Stage> stages) const;
  Status CheckCancel();
  Status Redescribe();
  Status TakeNotes();
  Status Start(uint32_t strong, bool in_background);
  Status CloseConcurrently(uint32_t strong, gco_list* deferred);
  void EndConcurrentCycle();

  Heap& heap_;
  Stage stage_ = Stage::kIdle;
  HeapImage image_;
  Session* session_ = nullptr;
  uint32_t strong_ = 0;  // of the latest closure

  bool concurrent_ = false;  // the cycle under way, or else the last
  std::optional<Due> next_due_;
  std::optional<Due> due_;
  uint64_t described_revision_ = 0;
  PageVector<AddressRange> noted_;  // for the next rescan
  bool notes_lost_ = false;
  bool rescanning_ = false;  // in the next closure
  PageVector<AddressRange> written_;
  Clock::time_point running_since_;
  std::atomic<int> awaited_socket_ = -1;
  std::atomic<bool> cancelled_ = false;

  std::vector<RootBuffer> buffers_;
  CycleInput input_;
  Journal journal_;
  PageVector<format::Item> deferred_;
  PageVector<format::Item> dead_;
  PageVector<VmAddress> slots_;
  PageVector<VmAddress> whole_objects_;
  CensusResult last_census_;
  uint64_t cards_cleared_in_ = 0;  // a cycle's number
  bool marks_complete_ = false;
  bool closure_unfinished_ = false;
  Verifier verifier_;

  Gang gang_;
  CpuTracer tracer_{gang_};
  Cycle local_{tracer_};

  std::mutex census_mutex_;
  Model census_model_;
  uint64_t census_cycle_ = 0;

  Clock::time_point start_;
  PhaseTimings timings_;
  gco_report report_{};
  uint64_t daemon_cpu_ns_ = 0;
  char reason_[Status::kMessageSize] = "";
  char slow_reason_[Status::kMessageSize] = "";
  FallbackCounts fallback_counts_{};
};

}  // namespace gcoffload::client

// The C API's handle.
struct gco_heap : gcoffload::client::Heap {
  using Heap::Heap;
  gcoffload::client::Collection collection{*this};
};
