#include "daemon/tenant/tenant_cycles.h"

#include <cinttypes>

namespace gcoffload::daemon {
namespace {

format::Table ToTable(const v1::Table& table) {
  return {SegmentOffset{table.offset()}, table.count()};
}

std::optional<Admission::Due> DueOf(const v1::PrepareRequest& request) {
  using std::chrono::milliseconds;
  if (!request.has_due()) return std::nullopt;
  return Admission::Due{milliseconds(request.due().within_ms()),
                        milliseconds(request.due().expected_ms())};
}

}  // namespace

std::optional<Clock::time_point> TenantCycles::open_since() const {
  const Clock::time_point start = open_since_;
  return start != Clock::time_point::max() ? std::optional(start) : std::nullopt;
}

void TenantCycles::Describe(v1::TenantStatus& status) const {
  status.set_heap_bytes(heap_bytes_);
  status.set_in_cycle(open_since().has_value());
  status.set_in_concurrent_cycle(status.in_cycle() && concurrent_);
  if (const std::optional<Phase> phase = recorder_.timings().current()) {
    status.set_phase(InfoOf(*phase).name);
  }
}

void TenantCycles::ForgetDetached() {
  if (stage_ != Stage::kIdle) return;
  AttachedSegments::Snapshot now = around_.segments.TakeSnapshot();
  if (now.any_detached) tracer_->ForgetMemory();
  held_ = std::move(now.segments);
}

Status TenantCycles::Run(Phase phase, const JobControl& control,
                         std::initializer_list<Stage> stages, const std::function<Status()>& work) {
  if (std::ranges::find(stages, stage_) == stages.end()) {
    constexpr const char* kWhen[] = {"between cycles",
                                     "right after Prepare",
                                     "right after PreClosure",
                                     "after a complete list",
                                     "while Closure's list is unfinished",
                                     "while PostClosure's list is unfinished",
                                     "while FindSlots' list is unfinished",
                                     "after a failed call; only Release may follow"};
    return {Code::kFailedPrecondition, "this %s call is out of order %s", InfoOf(phase).title,
            kWhen[static_cast<int>(stage_)]};
  }
  const Clock::time_point start = Clock::now();
  const Clock::duration cpu_before = CpuTime();
  if (stage_ == Stage::kIdle) recorder_.timings().Reset();
  ForgetDetached();
  control_ = control;
  if (format::ExchangeHeader* const header = held_.header()) {
    control_.progress = &header->progress;
    if (phase == Phase::kClosure || phase == Phase::kFindSlots)
      control_.tenants_cancel = &header->cancel;
  }
  Status status;
  {
    const PhaseScope scope(recorder_.timings(), phase);
    status = work();
  }
  if (stage_ != Stage::kIdle) recorder_.AddCall(phase, start, CpuTime() - cpu_before);
  if (!status.ok()) Fail(status);
  return status;
}

void TenantCycles::Fail(const Status& why) {
  if (stage_ == Stage::kIdle) return;
  stage_ = Stage::kFailed;
  copies_are_current_ = false;  // the call may have named writes
  if (why.code() != Code::kCancelled || !control_.CancelledByTenant()) recorder_.Fail(why);
}

void TenantCycles::Abandon(const Status& why) {
  if (stage_ == Stage::kIdle) return;
  if (!recorder_.failed()) recorder_.Fail(why);
  EndCycle();
}

Status TenantCycles::Prepare(const JobControl& control, const v1::PrepareRequest& request,
                             v1::PrepareResponse& response) {
  response.set_keeps_copies(tracer_->keeps_copies());
  return Run(Phase::kPrepare, control, {Stage::kIdle}, [&]() -> Status {
    if (request.epoch() <= epoch_) {
      return {Code::kInvalidArgument, "the epoch must be greater than %" PRIu64, epoch_};
    }
    const bool current = std::exchange(copies_are_current_, false);
    if (!current || request.writes_since_epoch() != epoch_) tracer_->ForgetWrites();
    GCO_RETURN_IF_ERROR(around_.admission.Open(DueOf(request), ticket_));
    const Status status = BeginCycle(request);
    if (!status.ok()) around_.admission.Close(ticket_);
    return status;
  });
}

Status TenantCycles::BeginCycle(const v1::PrepareRequest& request) {
  const Clock::time_point start = recorder_.Begin();
  {
    const PhaseScope scope(recorder_.timings(), Phase::kCheckTables);
    GCO_RETURN_IF_ERROR(reader_.Read(held_, cycle_.model()));
    GCO_RETURN_IF_ERROR(NoteWrites(request.writes()));
  }
  {
    const PhaseScope scope(recorder_.timings(), Phase::kClearMarks);
    GCO_RETURN_IF_ERROR(marks_.Provide(reader_.spaces(), control_));
  }
  {
    const PhaseScope scope(recorder_.timings(), Phase::kCheckTables);
    GCO_RETURN_IF_ERROR(cycle_.Prepare(reader_.image(), control_));
  }
  heap_bytes_ = reader_.committed_bytes();
  concurrent_ = reader_.image().concurrent;
  open_since_ = start;
  epoch_ = request.epoch();
  copies_are_current_ = true;
  stage_ = Stage::kPrepared;
  return {};
}

Status TenantCycles::NoteWrites(const v1::Table& table) {
  std::span<const AddressRange> published;
  GCO_RETURN_IF_ERROR(reader_.Find("writes", ToTable(table), published));
  if (!published.empty()) tracer_->NoteWrites(published);
  return {};
}

Status TenantCycles::CheckConcurrent(const char* what) const {
  if (concurrent_) return {};
  return {Code::kInvalidArgument, "only a concurrent cycle can have %s", what};
}

Status TenantCycles::Redescribe() {
  GCO_RETURN_IF_ERROR(CheckConcurrent("a new description"));
  cycle_.Suspend();
  GCO_RETURN_IF_ERROR(reader_.Read(held_, cycle_.model()));
  GCO_RETURN_IF_ERROR(cycle_.CheckContinues(reader_.image()));
  GCO_RETURN_IF_ERROR(marks_.Extend(reader_.spaces()));
  heap_bytes_ = reader_.committed_bytes();
  return cycle_.Resume(reader_.image(), marks_.used(), control_);
}

Status TenantCycles::TakeRescans(const v1::Table& table) {
  std::span<const AddressRange> written;
  GCO_RETURN_IF_ERROR(reader_.Find("rescans", ToTable(table), written));
  if (written.empty()) return {};
  GCO_RETURN_IF_ERROR(CheckConcurrent("rescans"));
  // Sorting them shows no progress, and must end long before the watchdog's patience does.
  if (written.size() > around_.limits.items) {
    return Status(Code::kResourceExhausted, "the rescans are over max-items, %" PRIu64,
                  around_.limits.items)
        .For(Refusal::kMaxItems);
  }
  tracer_->NoteWrites(written);
  return cycle_.AddRescans(written);
}

Status TenantCycles::TakeInput(const v1::Input& input) {
  uint64_t count = cycle_.root_count();
  for (const v1::Table& table : input.roots()) {
    if (table.count() > around_.limits.roots - count) {
      return Status(Code::kResourceExhausted, "the roots are over max-roots, %" PRIu64,
                    around_.limits.roots)
          .For(Refusal::kMaxRoots);
    }
    count += table.count();
  }
  GCO_RETURN_IF_ERROR(
      held_.tables->CheckBacked("roots", (count - cycle_.root_count()) * sizeof(format::Root)));
  for (const v1::Table& table : input.roots()) {
    std::span<const format::Root> roots;
    GCO_RETURN_IF_ERROR(reader_.Find("roots", ToTable(table), roots));
    GCO_RETURN_IF_ERROR(cycle_.AddRoots(roots, control_));
  }
  GCO_RETURN_IF_ERROR(marks_.AddPresets(input.preset_marks(), cycle_.changes(), control_));
  std::span<const AddressRange> presets;
  GCO_RETURN_IF_ERROR(reader_.Find("preset ranges", ToTable(input.preset_ranges()), presets));
  GCO_RETURN_IF_ERROR(marks_.AddPresets(presets, cycle_.changes(), control_));
  return NoteWrites(input.writes());
}

Status TenantCycles::PreClosure(const JobControl& control, const v1::PreClosureRequest& request,
                                v1::PreClosureResponse&) {
  return Run(Phase::kPreClosure, control, {Stage::kPrepared}, [&] {
    stage_ = Stage::kRooted;
    if (request.input().redescribed()) GCO_RETURN_IF_ERROR(Redescribe());
    return TakeInput(request.input());
  });
}

template <typename Entry>
void TenantCycles::SendListPart(std::span<const Entry> list, Stage unfinished, v1::ListPart& part) {
  const std::span<const Entry> rest = list.subspan(list_sent_);
  const std::span<std::byte> room = std::as_writable_bytes(reader_.list());
  const size_t count = std::min(rest.size(), room.size() / sizeof(Entry));
  std::ranges::copy(std::as_bytes(rest.first(count)), room.begin());
  list_sent_ += count;
  part.set_count(count);
  part.set_remaining(rest.size() - count);
  stage_ = part.remaining() != 0 ? unfinished : after_list_;
}

void TenantCycles::SetUrgency(bool in_background) {
  cycle_.LimitWorkers(in_background ? around_.admission.background_workers() : kMaxWorkers);
  cycle_.SetUrgency(in_background, ticket_.due,
                    ticket_.due != Deadline::max() ? &ticket_.forecast : nullptr);
}

Status TenantCycles::Closure(const JobControl& control, const v1::ClosureRequest& request,
                             v1::ClosureResponse& response) {
  const auto send_list = [&] {
    SendListPart(cycle_.list(), Stage::kClosureList, *response.mutable_list());
    return Status();
  };
  if (request.continue_list())
    return Run(Phase::kClosure, control, {Stage::kClosureList}, send_list);
  return Run(Phase::kClosure, control, {Stage::kRooted, Stage::kClosed}, [&]() -> Status {
    if (request.input().redescribed()) {
      const PhaseScope scope(recorder_.timings(), Phase::kRedescribe);
      GCO_RETURN_IF_ERROR(Redescribe());
    }
    GCO_RETURN_IF_ERROR(TakeInput(request.input()));
    GCO_RETURN_IF_ERROR(TakeRescans(request.rescans()));
    SetUrgency(request.in_background());
    const uint64_t before = cycle_.stats().marked_objects;
    in_closure_ = true;
    marks_.BeginClosure();
    const Status status =
        cycle_.Closure(request.strong(), request.list_pending(), recorder_.timings(), control_);
    in_closure_ = false;
    GCO_RETURN_IF_ERROR(status);
    marks_.EndClosure(cycle_.changed());
    response.set_marked_objects(cycle_.stats().marked_objects - before);
    std::ranges::copy(cycle_.changed(), reader_.changes().begin());
    response.set_changed_chunks(cycle_.changed().size());
    list_sent_ = 0;
    after_list_ = Stage::kClosed;
    return send_list();
  });
}

Status TenantCycles::PostClosure(const JobControl& control, const v1::PostClosureRequest& request,
                                 v1::PostClosureResponse& response) {
  const Stage expected = request.continue_list() ? Stage::kPostClosureList : Stage::kClosed;
  return Run(Phase::kPostClosure, control, {expected}, [&]() -> Status {
    if (!request.continue_list()) {
      GCO_RETURN_IF_ERROR(cycle_.PostClosure(request.strengths()));
      list_sent_ = 0;
    }
    SendListPart(cycle_.list(), Stage::kPostClosureList, *response.mutable_list());
    return {};
  });
}

Status TenantCycles::FindSlots(const JobControl& control, const v1::FindSlotsRequest& request,
                               v1::FindSlotsResponse& response) {
  const auto send_list = [&] {
    SendListPart(cycle_.slots(), Stage::kSlotList, *response.mutable_list());
    return Status();
  };
  if (request.continue_list())
    return Run(Phase::kFindSlots, control, {Stage::kSlotList}, send_list);
  return Run(Phase::kFindSlots, control, {Stage::kRooted, Stage::kClosed}, [&]() -> Status {
    if (request.input().redescribed()) GCO_RETURN_IF_ERROR(Redescribe());
    GCO_RETURN_IF_ERROR(TakeInput(request.input()));
    std::span<const uint8_t> targets;
    GCO_RETURN_IF_ERROR(reader_.Find("targets", ToTable(request.targets()), targets));
    SetUrgency(request.in_background());
    in_closure_ = true;
    const Status status =
        cycle_.FindSlots({VmAddress{request.start()}, targets.data(), targets.size(),
                          request.region_shift(), request.encoding()},
                         recorder_.timings(), control_);
    in_closure_ = false;
    GCO_RETURN_IF_ERROR(status);
    list_sent_ = 0;
    after_list_ = stage_;
    return send_list();
  });
}

Status TenantCycles::Release(const JobControl& control, const v1::ReleaseRequest& request,
                             v1::ReleaseResponse& response) {
  return Run(Phase::kRelease, control,
             {Stage::kPrepared, Stage::kRooted, Stage::kClosed, Stage::kClosureList,
              Stage::kPostClosureList, Stage::kSlotList, Stage::kFailed},
             [&] {
               recorder_.AddVmPhases(request);
               *response.mutable_report() = EndCycle();
               return Status();
             });
}

v1::CycleReport TenantCycles::EndCycle() {
  {
    const PhaseScope scope(recorder_.timings(), Phase::kRelease);
    cycle_.Release();
    around_.cleaner.Add(marks_.Retire());
  }
  v1::CycleRecord record = recorder_.End(cycle_.stats(), reader_.committed_bytes(), concurrent_);
  v1::CycleReport report = record.report();
  open_since_ = Clock::time_point::max();
  stage_ = Stage::kIdle;
  ForgetDetached();
  around_.on_end(std::move(record));
  around_.admission.Close(ticket_);
  return report;
}

}  // namespace gcoffload::daemon
