#include "client/lib/cycle/collection.h"

#include <cinttypes>
#include <cstdio>

#include "client/lib/api/errors.h"
#include "kernels/cycle/presets.h"
#include "kernels/model/bits.h"

namespace gcoffload::client {
namespace {

using format::Item;

static_assert(sizeof(gco_item) == sizeof(Item) && GCO_MAX_WORKERS == kMaxWorkers);

gco_list ToList(PageVector<Item>& items) {
  for (Item& item : items) item.flags = 0;
  return {reinterpret_cast<const gco_item*>(items.data()), items.size()};
}

// The local gang has no threads of its own.
Lender LenderFor(const gco_heap_options& options) {
  if (options.run_workers != nullptr) return {options.run_workers, options.run_workers_context};
  return {[](void*, uint32_t, void (*task)(void*, uint32_t), void* gang) { task(gang, 0); }};
}

}  // namespace

Collection::Collection(Heap& heap)
    : heap_(heap),
      buffers_(heap.options().workers),
      input_{buffers_},
      gang_(heap.options().run_workers != nullptr ? heap.options().workers : 1,
            LenderFor(heap.options())) {
  for (RootBuffer& buffer : buffers_) buffer.heap = &heap;
  report_.reason = reason_;
  report_.slow_reason = slow_reason_;
}

Status Collection::Expect(const char* function, std::initializer_list<Stage> stages) const {
  if (std::ranges::find(stages, stage_) != stages.end()) return {};
  constexpr const char* kWhen[] = {"between cycles",
                                   "in a cycle, before gco_pre_closure",
                                   "in a cycle, between gco_pre_closure and gco_closure",
                                   "while a closure is running",
                                   "in a cycle, after gco_closure",
                                   "after a failed phase; call gco_release"};
  return {Code::kFailedPrecondition, "%s cannot be called %s", function,
          kWhen[static_cast<int>(stage_)]};
}

Status Collection::CheckBetweenCycles(const char* function) const {
  return Expect(function, {Stage::kIdle});
}

Status Collection::Settle(const Status& status, Stage next) {
  stage_ = status.ok() ? next : Stage::kFailed;
  if (!status.ok()) marks_complete_ = false;
  return status;
}

Status Collection::Prepare(uint32_t flags) {
  GCO_RETURN_IF_ERROR(CheckBetweenCycles("gco_prepare"));
  GCO_RETURN_IF_ERROR(
      CheckKnownFlags(flags, GCO_CYCLE_KEEP_MARKS | GCO_CYCLE_LOCAL | GCO_CYCLE_CONCURRENT));
  concurrent_ = (flags & GCO_CYCLE_CONCURRENT) != 0;
  due_ = concurrent_ ? next_due_ : std::nullopt;
  next_due_.reset();
  cancelled_.store(false, std::memory_order_relaxed);
  start_ = Clock::now();
  timings_.Reset();
  const PhaseScope scope(timings_, Phase::kPrepare);
  report_ = {.reason = reason_, .cycle = report_.cycle + 1, .slow_reason = slow_reason_};
  daemon_cpu_ns_ = 0;
  reason_[0] = slow_reason_[0] = '\0';
  TakeImage();
  journal_.Clear();
  deferred_.Trim();
  dead_.Trim();
  slots_.Trim();
  whole_objects_.Trim();
  marks_complete_ = false;
  verifier_.ForgetRoots();

  const Status status = Begin(flags);
  if (!status.ok() && status.code() != Code::kUnavailable) return status;
  if (concurrent_ && status.ok() && session_ == nullptr) {
    cards_cleared_in_ = 0;
    static_cast<void>(heap_.TakeWrites(true, input_.writes));
  }
  input_.writes.Clear();
  input_.preset_ranges.Clear();
  input_.preset_spaces = 0;
  // A local closure that did not end has left objects marked and unscanned.
  const bool unsound = std::exchange(closure_unfinished_, false) && !Has(GCO_HEAP_NO_LOCAL_MARKING);
  for (size_t i = 0; i < image_.spaces.size(); ++i) {
    if ((flags & GCO_CYCLE_KEEP_MARKS) != 0 && !unsound) {
      input_.preset_spaces |= 1U << i;
    } else {
      ClearMarks(image_.spaces[i]);
    }
  }
  return Settle(status, Stage::kPrepared);
}

void Collection::TakeImage() {
  image_ = heap_.Image();
  image_.concurrent = concurrent_;
  described_revision_ = heap_.revision();
}

Status Collection::Begin(uint32_t flags) {
  if ((flags & GCO_CYCLE_LOCAL) != 0) {
    return FallBack(GCO_FALLBACK_REQUESTED, {Code::kUnavailable, "the VM asked to mark locally"});
  }
  const uint64_t committed = heap_.committed_bytes();
  if (!Has(GCO_HEAP_ALWAYS_OFFLOAD) && committed < heap_.options().local_below_bytes) {
    return FallBack(GCO_FALLBACK_SMALL_HEAP,
                    {Code::kUnavailable, "%" PRIu64 " bytes are too few to offload", committed});
  }
  gco_fallback fallback = GCO_FALLBACK_NONE;
  const Status status = BeginRemotely(fallback);
  return status.ok() ? status : FallBack(fallback, status);
}

Status Collection::BeginRemotely(gco_fallback& fallback) {
  Status status;
  Session* const session = heap_.ReadySession(fallback, status);
  if (session == nullptr) return status;

  // Cards pile up through local cycles, so they always name all writes since they were cleared.
  uint64_t since = std::exchange(cards_cleared_in_, report_.cycle);
  input_.writes.Clear();
  if (!heap_.TakeWrites(concurrent_ || session->keeps_copies(), input_.writes)) since = 0;
  const gco_heap_options& options = heap_.options();
  const uint64_t budget_ms =
      options.budget_ms + ((heap_.committed_bytes() >> 20) * options.budget_ms_per_gib >> 10);
  status =
      session->Prepare({image_, input_.writes, report_.cycle, since, heap_.account(),
                        std::chrono::milliseconds(std::min(budget_ms, uint64_t{1} << 40)), due_});
  input_.writes.Clear();
  if (status.ok()) {
    session_ = session;
  } else {
    fallback = heap_.NoteFailure(status);
  }
  return status;
}

Status Collection::FallBack(gco_fallback fallback, const Status& why) {
  session_ = nullptr;
  report_.fallback = fallback;
  std::snprintf(reason_, sizeof reason_, "%s", why.message());
  if (Has(GCO_HEAP_NO_LOCAL_MARKING)) return {Code::kUnavailable, "%s", why.message()};
  TakeImage();
  GCO_RETURN_IF_ERROR(local_.Prepare(image_));
  return local_.Restore(journal_.Compact());
}

template <typename Remote, typename Local>
Status Collection::RunPhase(Remote remote, Local local) {
  if (session_ != nullptr && !heap_.shared()) {
    const Status why(Code::kUnavailable, "the program forked during the cycle");
    heap_.AbandonSession(GCO_FALLBACK_NOT_SHARED, why);
    GCO_RETURN_IF_ERROR(FallBack(GCO_FALLBACK_NOT_SHARED, why));
  }
  if (session_ != nullptr) {
    const Status status = remote();
    if (status.ok()) return status;
    GCO_RETURN_IF_ERROR(FallBack(heap_.NoteFailure(status), status));
  }
  return local();
}

RootBuffer* Collection::BeginRoots(uint32_t worker) {
  if (!in_cycle() || stage_ == Stage::kRunning || worker >= buffers_.size()) return nullptr;
  RootBuffer& buffer = buffers_[worker];
  buffer.ended = buffer.began = Clock::now();
  if (!std::exchange(buffer.timing.ran, true)) buffer.first_began = buffer.began;
  return &buffer;
}

uint64_t* Collection::PresetMarks(const gco_space& space) {
  if (!in_cycle() || stage_ == Stage::kRunning) return nullptr;
  const auto spaces = heap_.spaces();
  const auto place = std::ranges::find(spaces, &space, &std::unique_ptr<gco_space>::get);
  std::atomic_ref(input_.preset_spaces) |= 1U << (place - spaces.begin());
  return space.marks();
}

Status Collection::PresetRange(const gco_space& space, AddressRange range) {
  GCO_RETURN_IF_ERROR(
      Expect("gco_space_preset_range", {Stage::kPrepared, Stage::kRooted, Stage::kClosed}));
  GCO_RETURN_IF_ERROR(space.CheckInside(range.begin, range.size));
  // The daemon gets the parts that are committed now, as more may be by the time it applies them.
  bool named = session_ != nullptr;
  PageVector<AddressRange>& parts = input_.preset_ranges;
  const SpaceImage image = space.image();
  GCO_RETURN_IF_ERROR(gcoffload::PresetRange(0, image, range, [&](format::ChunkSheets changed) {
    const VmAddress chunk = image.space.base + uint64_t{changed.chunk} * format::kChunkSize;
    const VmAddress begin = std::max(range.begin, chunk);
    const uint64_t size = std::min(range.begin + range.size, chunk + format::kChunkSize) - begin;
    // Neighbouring parts are joined, but never across spaces.
    if (named && changed.chunk != 0 && !parts.empty() &&
        parts.back().begin + parts.back().size == begin) {
      parts.back().size += size;
    } else {
      named = named && parts.Push({begin, size});
    }
    return Status();
  }));
  if (!named) PresetMarks(space);
  return {};
}

Status Collection::NoteWrite(AddressRange range) {
  GCO_RETURN_IF_ERROR(Expect("gco_note_write",
                             {Stage::kPrepared, Stage::kRooted, Stage::kRunning, Stage::kClosed}));
  const gco_space* space = heap_.FindSpace(range.begin);
  if (space == nullptr ||
      range.size > space->format().size - (range.begin - space->format().base)) {
    return {Code::kInvalidArgument, "the written bytes are not inside one space"};
  }
  // A write after the last closure reaches the daemon only with the next cycle's cards.
  space->cards().Dirty(range.begin - space->format().base, range.size);
  NoteForRescan(range);
  if (session_ == nullptr || input_.writes.Push(range)) return {};
  return Settle(OutOfMemory("writes"), stage_);
}

// Also closes the root scans that have run since the last phase.
Status Collection::CheckInput() {
  Clock::time_point began = Clock::time_point::max();
  Clock::time_point ended = Clock::time_point::min();
  for (uint32_t worker = 0; worker < buffers_.size(); ++worker) {
    RootBuffer& buffer = buffers_[worker];
    if (buffer.failed) {
      return {Code::kInvalidArgument, "worker %u failed to add some of its roots", worker};
    }
    if (!buffer.timing.ran) continue;
    began = std::min(began, buffer.first_began);
    ended = std::max(ended, buffer.ended);
    timings_.ExpectWorkers(Phase::kScanRoots, static_cast<uint32_t>(buffers_.size()));
    timings_.AddWorker(Phase::kScanRoots, worker, std::exchange(buffer.timing, {}));
  }
  if (began <= ended) timings_.AddWall(Phase::kScanRoots, ended - began);
  return {};
}

Status Collection::PreClosure() {
  GCO_RETURN_IF_ERROR(Expect("gco_pre_closure", {Stage::kPrepared}));
  const PhaseScope scope(timings_, Phase::kPreClosure);
  Status status = CheckInput();
  if (status.ok()) {
    status = RunPhase(
        [&]() -> Status {
          GCO_RETURN_IF_ERROR(Redescribe());
          return session_->PreClosure(input_);
        },
        [] { return Status(); });
  }
  return Settle(status, Stage::kRooted);
}

Status Collection::Closure(uint32_t strong, gco_list* deferred) {
  GCO_RETURN_IF_ERROR(Expect("gco_closure", {Stage::kRooted, Stage::kClosed}));
  if (deferred != nullptr) *deferred = {};
  if (concurrent_) return CloseConcurrently(strong, deferred);
  const PhaseScope scope(timings_, Phase::kClosure);
  Status status = BeginClosure(strong, false);
  if (status.ok()) status = EndClosure();
  return Deliver(status, deferred);
}

Status Collection::Deliver(Status status, gco_list* deferred) {
  if (status.ok() && deferred == nullptr && !deferred_.empty()) {
    status = {Code::kInvalidArgument, "%zu items came back, but `deferred` is NULL",
              deferred_.size()};
  }
  if (status.ok() && deferred != nullptr) *deferred = ToList(deferred_);
  marks_complete_ = true;
  closure_unfinished_ = !status.ok();
  return Settle(status, Stage::kClosed);
}

Status Collection::BeginClosure(uint32_t strong, bool in_background) {
  closure_unfinished_ = true;
  strong_ = strong;
  GCO_RETURN_IF_ERROR(CheckInput());
  if (Has(GCO_HEAP_VERIFIABLE)) {
    GCO_RETURN_IF_ERROR(verifier_.Remember(image_, journal_.Compact(), input_, strong));
  }
  return RunPhase(
      [&]() -> Status {
        GCO_RETURN_IF_ERROR(Redescribe());
        return session_->StartClosure(input_, strong, NeedsJournal(), in_background);
      },
      [] { return Status(); });
}

Status Collection::EndClosure() {
  uint64_t marked_objects = 0;
  GCO_RETURN_IF_ERROR(RunPhase([&] { return session_->EndClosure(deferred_, marked_objects); },
                               [&] { return CloseLocally(marked_objects); }));
  report_.marked_objects += marked_objects;
  ++report_.closures;
  return Commit();
}

Status Collection::CloseLocally(uint64_t& marked_objects) {
  GCO_RETURN_IF_ERROR(Redescribe());
  GCO_RETURN_IF_ERROR(local_.AddRescans(input_.rescans));
  for (const RootBuffer& buffer : buffers_) GCO_RETURN_IF_ERROR(local_.AddRoots(buffer.roots));
  for (uint32_t spaces = std::exchange(input_.preset_spaces, 0); spaces != 0;
       spaces &= spaces - 1) {
    local_.changes().AddSpace(LowestBit(spaces), image_.spaces[LowestBit(spaces)]);
  }
  const uint64_t before = local_.stats().marked_objects;
  GCO_RETURN_IF_ERROR(
      local_.Closure(strong_, NeedsJournal(), timings_, {concurrent_ ? &cancelled_ : nullptr}));
  marked_objects = local_.stats().marked_objects - before;
  report_.slow_objects = local_.stats().slow_objects.total();
  local_.stats().slow_objects.Describe(slow_reason_);
  return deferred_.Assign(local_.list()) ? Status() : OutOfMemory("list items");
}

Status Collection::Commit() {
  input_.rescans.Clear();
  if (session_ != nullptr) {
    const PhaseScope scope(timings_, Phase::kCommit);
    session_->Commit(gang_);
  }
  for (RootBuffer& buffer : buffers_) {
    buffer.most = std::max(buffer.most, buffer.roots.size());
    buffer.roots.Clear();
    buffer.sent = 0;
  }
  if (NeedsJournal()) {
    journal_.Forget(strong_);
    if (!journal_.Add(deferred_)) return OutOfMemory("list items");
    deferred_.EraseIf(format::IsPending);
    verifier_.set_ready(Has(GCO_HEAP_VERIFIABLE));
  }
  const bool ok = image_.census.enabled == 0 || last_census_.TakeFrom(deferred_);
  return ok ? Status() : OutOfMemory("the census");
}

Status Collection::PostClosure(uint32_t strengths, gco_list& dead) {
  GCO_RETURN_IF_ERROR(Expect("gco_post_closure", {Stage::kClosed}));
  const PhaseScope scope(timings_, Phase::kPostClosure);
  const Status status =
      RunPhase([&] { return session_->PostClosure(strengths, dead_); },
               [&]() -> Status {
                 GCO_RETURN_IF_ERROR(local_.PostClosure(strengths));
                 return dead_.Assign(local_.list()) ? Status() : OutOfMemory("list items");
               });
  journal_.Forget(strengths);
  dead = status.ok() ? ToList(dead_) : gco_list{};
  return Settle(status, Stage::kClosed);
}

Status Collection::FindSlots(const SlotQuery& query, gco_slots& found) {
  found = {};
  GCO_RETURN_IF_ERROR(Expect("gco_find_slots", {Stage::kRooted, Stage::kClosed}));
  GCO_RETURN_IF_ERROR(CheckQuery(query, heap_.model().image().encodings.size()));
  const PhaseScope scope(timings_, Phase::kFindSlots);
  const auto remotely = [&]() -> Status {
    GCO_RETURN_IF_ERROR(Redescribe());
    return session_->FindSlots(input_, query, concurrent_, slots_);
  };
  const auto locally = [&]() -> Status {
    GCO_RETURN_IF_ERROR(Redescribe());
    GCO_RETURN_IF_ERROR(local_.FindSlots(query, timings_, {concurrent_ ? &cancelled_ : nullptr}));
    return slots_.Assign(local_.slots()) ? Status() : OutOfMemory("slots");
  };
  Status status = CheckCancel();
  if (status.ok()) status = CheckInput();
  if (status.ok()) status = RunPhase(remotely, locally);
  if (!status.ok()) return Settle(status, stage_);

  whole_objects_.Clear();
  bool has_memory = true;
  slots_.EraseIf([&](VmAddress entry) {
    if (Raw(entry) < format::kWholeObject) return false;
    has_memory &= whole_objects_.Push(VmAddress{Raw(entry) - format::kWholeObject});
    return true;
  });
  if (!has_memory) return Settle(OutOfMemory("slots"), stage_);
  found = {reinterpret_cast<void* const*>(slots_.data()), slots_.size(),
           reinterpret_cast<void* const*>(whole_objects_.data()), whole_objects_.size()};
  return {};
}

Status Collection::NoteTime(uint32_t phase, uint64_t nanoseconds) {
  if (!in_cycle()) return Expect("gco_note_time", {});
  if (phase >= kVmPhases.size()) return {Code::kInvalidArgument, "phase %u is unknown", phase};
  timings_.AddWall(kVmPhases[phase],
                   std::chrono::nanoseconds(std::min(nanoseconds, uint64_t{1} << 50)));
  return {};
}

Status Collection::Release() {
  if (!in_cycle()) return Expect("gco_release", {});
  {
    const PhaseScope scope(timings_, Phase::kRelease);
    report_.batch_size = 1;
    const bool daemon_keeps_copies =
        session_ != nullptr && heap_.shared() && session_->keeps_copies();
    if (session_ != nullptr) ReleaseRemotely();
    if (concurrent_) EndConcurrentCycle();
    if (!daemon_keeps_copies) heap_.StopWatching();
    local_.Release();
    for (RootBuffer& buffer : buffers_) {
      buffer.roots.Recycle(std::exchange(buffer.most, 0));
      buffer.sent = 0;
      buffer.failed = false;
      buffer.timing = {};
    }
  }
  stage_ = Stage::kIdle;
  ++fallback_counts_[report_.fallback];
  if (report_.fallback != GCO_FALLBACK_NONE) {
    heap_.account().CountOwnCycles(gco_fallback_name(report_.fallback), 1);
  }
  report_.pause_ns = Nanoseconds(Clock::now() - start_);
  report_.phase_count = static_cast<uint32_t>(std::ranges::count_if(
      kPhases, [&](const PhaseInfo& info) { return timings_.wall(info.phase).has_value(); }));
  return {};
}

// The marks are committed, so a failure here costs only the daemon's report.
void Collection::ReleaseRemotely() {
  Session& session = *std::exchange(session_, nullptr);
  const Gcoffload__V1__CycleReport* remote = nullptr;
  Status status(Code::kUnavailable, "the program forked during the cycle");
  if (!heap_.shared()) {
    heap_.AbandonSession(GCO_FALLBACK_NOT_SHARED, status);
    report_.fallback = GCO_FALLBACK_NOT_SHARED;
  } else if (status = session.Release(timings_, remote); !status.ok()) {
    report_.fallback = heap_.NoteFailure(status);
  } else {
    report_.engine =
        remote->engine == GCOFFLOAD__V1__ENGINE__ENGINE_CUDA ? GCO_ENGINE_CUDA : GCO_ENGINE_CPU;
    report_.batch_size = remote->batch_size;
    report_.uploaded_bytes = remote->uploaded_bytes;
    daemon_cpu_ns_ = remote->cpu_ns;
    report_.slow_objects = remote->slow_objects;
    std::snprintf(slow_reason_, sizeof slow_reason_, "%s", remote->slow_reason);
  }
  std::snprintf(reason_, sizeof reason_, "%s",
                status.ok() ? remote->engine_reason : status.message());
}

Status Collection::LastCensus(gco_census_result& result) const {
  if (!marks_complete_ || image_.census.enabled == 0) {
    return {Code::kFailedPrecondition,
            "gco_census_get needs a finished closure, in a cycle begun after gco_census_request"};
  }
  result = last_census_.Get();
  return {};
}

Status Collection::Census(const CensusRequest& request) {
  if (!marks_complete_) return {Code::kFailedPrecondition, "gco_census needs a finished closure"};
  {
    const std::lock_guard lock(census_mutex_);
    if (census_cycle_ != report_.cycle) GCO_RETURN_IF_ERROR(census_model_.Compile(heap_.Image()));
    census_cycle_ = report_.cycle;
  }
  return TakeCensus(census_model_.view(), request);
}

}  // namespace gcoffload::client
