#include "daemon/tenant/tenant.h"

#include <sys/socket.h>

#include <cinttypes>
#include <thread>

#include "daemon/telemetry/history.h"
#include "shm/fallback_names.h"

namespace gcoffload::daemon {
namespace {

using hand_over::Role;

constexpr int kCallsKept = 64;

format::Table ToTable(const v1::Table& table) {
  return {SegmentOffset{table.offset()}, table.count()};
}

// All of the host's but one.
uint32_t SpareCores() {
  static const uint32_t spare = std::max(std::thread::hardware_concurrency(), 2U) - 1;
  return spare;
}

// The message of kDataLoss has addresses and keys read from the heap, which are the tenant's alone.
std::string ForOperators(const Status& status) {
  return status.code() == Code::kDataLoss ? "the heap contradicts its description"
                                          : status.message();
}

}  // namespace

Tenant::Tenant(Identity identity, Descriptor connection, std::shared_ptr<MappedBytes> mapped,
               const Limits& limits, std::unique_ptr<Tracer> tracer, Host& host)
    : identity_(std::move(identity)),
      connection_(std::move(connection)),
      mapped_(std::move(mapped)),
      limits_(limits),
      host_(host),
      tracer_(std::move(tracer)) {}

Tenant::~Tenant() {
  if (stage_ == Stage::kIdle) return;
  if (record_.error().empty() && ended_) record_.set_error(ForOperators(*ended_));
  v1::CycleReport unwanted;
  EndCycle(unwanted);
}

v1::TenantStatus Tenant::status() const {
  v1::TenantStatus status;
  status.set_id(identity_.id);
  status.set_name(identity_.name);
  status.set_pid(identity_.pid);
  status.set_uid(identity_.uid);
  status.set_in_cycle(in_cycle());
  if (const std::optional<Phase> phase = timings_.current()) status.set_phase(InfoOf(*phase).name);
  status.set_stall_ns(Nanoseconds(Stall()));
  statistics_.Describe(status);
  return status;
}

bool Tenant::in_cycle() const {
  const std::lock_guard lock(mutex_);
  return cycle_start_.has_value();
}

Status Tenant::Attach(uint32_t number, Role role, Descriptor descriptor) {
  if (!descriptor || role < Role::kHeap || role > Role::kExchange) {
    return {Code::kInvalidArgument, "attaching takes a descriptor and a role from 1 to 3"};
  }
  const auto segment = std::make_shared<TenantSegment>(std::move(descriptor), alarm_, mapped_);
  GCO_RETURN_IF_ERROR(segment->Map(
      role == Role::kExchange ? Mapping::Access::kWritable : Mapping::Access::kReadOnly,
      limits_.mapped_bytes_per_uid));
  const std::lock_guard lock(mutex_);
  if (roles_.size() >= limits_.segments) {
    return {Code::kResourceExhausted, "the tenant has reached max-segments, %u", limits_.segments};
  }
  std::shared_ptr<TenantSegment>& single =
      role == Role::kTables ? attached_.tables : attached_.exchange;
  if (roles_.contains(number) || (role != Role::kHeap && single != nullptr)) {
    return {Code::kFailedPrecondition, "segment %u, or one in its role, is attached", number};
  }
  roles_[number] = role;
  (role == Role::kHeap ? attached_.heaps[number] : single) = segment;
  return {};
}

Status Tenant::Detach(uint32_t number, std::shared_ptr<TenantSegment>& detached) {
  const std::lock_guard lock(mutex_);
  const auto entry = roles_.extract(number);
  if (entry.empty()) return {Code::kInvalidArgument, "segment %u is not attached", number};
  if (entry.mapped() == Role::kHeap) {
    detached = attached_.heaps.extract(number).mapped();
  } else {
    detached.swap(entry.mapped() == Role::kTables ? attached_.tables : attached_.exchange);
  }
  has_detached_ = true;
  return {};
}

void Tenant::ForgetDetached() {
  // A call in progress sees to it by its Release.
  const std::unique_lock lock(cycle_mutex_, std::try_to_lock);
  if (lock && stage_ == Stage::kIdle) ForgetDetachedLocked();
}

void Tenant::ForgetDetachedLocked() {
  Segments attached;
  bool has_detached = false;
  {
    const std::lock_guard lock(mutex_);
    attached = attached_;
    has_detached = std::exchange(has_detached_, false);
  }
  if (has_detached) tracer_->ForgetMemory();
  held_ = std::move(attached);
}

void Tenant::End(const Status& reason) {
  const std::lock_guard lock(mutex_);
  if (!ended_) ended_ = reason;
  alarm_->stop = true;
  shutdown(connection_.get(), SHUT_RDWR);
}

std::optional<Status> Tenant::ended() const {
  const std::lock_guard lock(mutex_);
  return ended_;
}

void Tenant::Supervise(Clock::time_point now) {
  std::unique_lock lock(mutex_);
  if (caller_ != nullptr && caller_->gave_up()) alarm_->stop = true;
  const bool too_long = cycle_start_ && now - *cycle_start_ > limits_.cycle_time;
  lock.unlock();
  if (too_long) {
    End({Code::kResourceExhausted, "the cycle took longer than max-cycle-time, %.0f ms",
         Milliseconds(limits_.cycle_time)});
  }
}

Clock::duration Tenant::Stall() const {
  const std::lock_guard lock(mutex_);
  if (caller_ == nullptr) return {};
  const Clock::time_point advanced = JobControl::LastAdvance(progress_);
  return Clock::now() - advanced;
}

Status Tenant::Call(Phase phase, const Caller& caller, std::initializer_list<Stage> stages,
                    const std::function<Status()>& work) {
  {
    const std::lock_guard lock(mutex_);
    if (ended_) return {Code::kUnauthenticated, "the tenant has ended: %s", ended_->message()};
    if (caller_ != nullptr) return {Code::kFailedPrecondition, "another call is in progress"};
    caller_ = &caller;
    alarm_->stop = false;
    JobControl::Advance(&progress_, Clock::now());
  }
  const std::lock_guard cycle_lock(cycle_mutex_);
  Status status;
  if (std::ranges::find(stages, stage_) == stages.end()) {
    constexpr const char* kWhen[] = {"between cycles",
                                     "right after Prepare",
                                     "right after PreClosure",
                                     "after a complete list",
                                     "while Closure's list is unfinished",
                                     "while PostClosure's list is unfinished",
                                     "after a failed call; only Release may follow"};
    status = {Code::kFailedPrecondition, "this %s call is out of order %s", InfoOf(phase).title,
              kWhen[static_cast<int>(stage_)]};
  } else {
    const Clock::time_point start = Clock::now();
    if (stage_ == Stage::kIdle) {
      timings_.Reset();
      ForgetDetachedLocked();
    }
    control_ = {&alarm_->stop, caller.deadline, nullptr, &progress_};
    if (format::ExchangeHeader* const header = held_.header()) {
      control_.progress = &header->progress;
      if (phase == Phase::kClosure) control_.tenants_cancel = &header->cancel;
    }
    {
      const PhaseScope scope(timings_, phase);
      status = work();
    }
    if (alarm_->bus_error) {
      End({Code::kFailedPrecondition, "a segment shrank, or /dev/shm is full (SIGBUS)"});
    }
    if (const std::optional<Status> end = ended()) {
      status = {alarm_->bus_error ? Code::kDataLoss : end->code(), "%s", end->message()};
    }
    if (stage_ != Stage::kIdle) {
      const Clock::duration wall = Clock::now() - start;
      if (record_.calls_size() < kCallsKept) {
        v1::CallSpan& span = *record_.add_calls();
        span.set_phase(InfoOf(phase).name);
        span.set_start_ns(Nanoseconds(std::max(start, start_) - start_));
        span.set_wall_ns(Nanoseconds(wall));
      }
      if (!status.ok()) {
        stage_ = Stage::kFailed;
        copies_are_current_ = false;  // the call may have named writes
        if (status.code() != Code::kCancelled || !control_.CancelledByTenant()) {
          record_.set_error(ForOperators(ended().value_or(status)));
        }
      }
    }
  }
  const std::lock_guard lock(mutex_);
  caller_ = nullptr;
  return status;
}

Status Tenant::Prepare(const Caller& caller, const v1::PrepareRequest& request,
                       v1::PrepareResponse& response) {
  response.set_keeps_copies(tracer_->keeps_copies());
  return Call(Phase::kPrepare, caller, {Stage::kIdle}, [&]() -> Status {
    if (request.epoch() <= epoch_) {
      return {Code::kInvalidArgument, "the epoch must be greater than %" PRIu64, epoch_};
    }
    const bool current = std::exchange(copies_are_current_, false);
    if (!current || request.writes_since_epoch() != epoch_) tracer_->ForgetWrites();
    GCO_RETURN_IF_ERROR(host_.OpenCycle());
    const Status status = BeginCycle(request);
    if (!status.ok()) host_.CloseCycle(std::nullopt);
    return status;
  });
}

Status Tenant::BeginCycle(const v1::PrepareRequest& request) {
  start_ = Clock::now();
  record_.Clear();
  record_.set_start_unix_us(Nanoseconds(std::chrono::system_clock::now().time_since_epoch()) /
                            1000);
  {
    const PhaseScope scope(timings_, Phase::kCheckTables);
    GCO_RETURN_IF_ERROR(reader_.Read(held_, cycle_.model()));
    GCO_RETURN_IF_ERROR(NoteWrites(request.writes()));
  }
  {
    const PhaseScope scope(timings_, Phase::kClearMarks);
    GCO_RETURN_IF_ERROR(marks_.Provide(reader_.spaces(), control_));
    if (!reader_.changes()) GCO_RETURN_IF_ERROR(ClearPublishedMarks());
  }
  {
    const PhaseScope scope(timings_, Phase::kCheckTables);
    GCO_RETURN_IF_ERROR(cycle_.Prepare(reader_.image(), control_));
  }
  {
    const std::lock_guard lock(mutex_);
    cycle_start_ = start_;
  }
  statistics_.SetHeapBytes(reader_.committed_bytes());
  NoteFallbacks(request);
  epoch_ = request.epoch();
  copies_are_current_ = true;
  stage_ = Stage::kPrepared;
  return {};
}

// Closures publish only what they change, and this tenant reads the rest too.
Status Tenant::ClearPublishedMarks() {
  constexpr size_t kPiece = 1 << 17;  // words
  Status status;
  for (const SpaceImage& image : reader_.spaces()) {
    ForEachCommittedMarks(image, [&](uint64_t first, uint64_t count) {
      if (!status.ok()) return;
      status = InPieces(count, kPiece, control_, [&](size_t from, size_t words) {
        std::memset(image.published + first + from, 0, words * 8);
        return control_.Poll();
      });
    });
  }
  return status;
}

Status Tenant::NoteWrites(const v1::Table& table) {
  std::span<const AddressRange> published;
  GCO_RETURN_IF_ERROR(reader_.Find("writes", ToTable(table), published));
  if (!published.empty()) tracer_->NoteWrites(published);
  return {};
}

void Tenant::NoteFallbacks(const v1::PrepareRequest& request) {
  for (const v1::FallbackCount& count : request.fallbacks()) {
    // Only known names, as they become labels.
    const auto* const known = std::ranges::find(kFallbackNames, count.reason());
    const char* const reason = known != std::end(kFallbackNames) ? *known : "other";
    const uint64_t cycles = std::min<uint64_t>(count.cycles(), UINT32_MAX);
    host_.CountFallbacks(reason, statistics_.CountFallbacks(reason, cycles));
  }
}

Status Tenant::CheckConcurrent(const char* what) const {
  if (cycle_.model().view().concurrent) return {};
  return {Code::kInvalidArgument, "only a concurrent cycle can have %s", what};
}

Status Tenant::Redescribe() {
  GCO_RETURN_IF_ERROR(CheckConcurrent("a new description"));
  cycle_.Suspend();
  GCO_RETURN_IF_ERROR(reader_.Read(held_, cycle_.model()));
  GCO_RETURN_IF_ERROR(cycle_.CheckContinues(reader_.image()));
  GCO_RETURN_IF_ERROR(marks_.Extend(reader_.spaces()));
  statistics_.SetHeapBytes(reader_.committed_bytes());
  return cycle_.Resume(reader_.image(), marks_.used(), control_);
}

Status Tenant::TakeRescans(const v1::Table& table) {
  std::span<const AddressRange> written;
  GCO_RETURN_IF_ERROR(reader_.Find("rescans", ToTable(table), written));
  if (written.empty()) return {};
  GCO_RETURN_IF_ERROR(CheckConcurrent("rescans"));
  // Sorting them shows no progress, and must end long before the watchdog's patience does.
  if (written.size() > limits_.items) {
    return {Code::kResourceExhausted, "the rescans are over max-items, %" PRIu64, limits_.items};
  }
  tracer_->NoteWrites(written);
  return cycle_.AddRescans(written);
}

Status Tenant::TakeInput(const v1::Input& input) {
  uint64_t count = cycle_.root_count();
  for (const v1::Table& table : input.roots()) {
    if (table.count() > limits_.roots - count) {
      return {Code::kResourceExhausted, "the roots are over max-roots, %" PRIu64, limits_.roots};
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

Status Tenant::PreClosure(const Caller& caller, const v1::PreClosureRequest& request,
                          v1::PreClosureResponse&) {
  return Call(Phase::kPreClosure, caller, {Stage::kPrepared}, [&] {
    stage_ = Stage::kRooted;
    if (request.input().redescribed()) GCO_RETURN_IF_ERROR(Redescribe());
    return TakeInput(request.input());
  });
}

void Tenant::SendListPart(Stage unfinished, v1::ListPart& part) {
  const std::span<const format::Item> rest = cycle_.list().subspan(list_sent_);
  const size_t count = std::min(rest.size(), reader_.list().size());
  std::ranges::copy(rest.first(count), reader_.list().begin());
  list_sent_ += count;
  part.set_count(count);
  part.set_remaining(rest.size() - count);
  stage_ = part.remaining() != 0 ? unfinished : Stage::kClosed;
}

Status Tenant::Closure(const Caller& caller, const v1::ClosureRequest& request,
                       v1::ClosureResponse& response) {
  const auto send_list = [&] {
    SendListPart(Stage::kClosureList, *response.mutable_list());
    return Status();
  };
  if (request.continue_list())
    return Call(Phase::kClosure, caller, {Stage::kClosureList}, send_list);
  return Call(Phase::kClosure, caller, {Stage::kRooted, Stage::kClosed}, [&]() -> Status {
    if (request.input().redescribed()) {
      const PhaseScope scope(timings_, Phase::kRedescribe);
      GCO_RETURN_IF_ERROR(Redescribe());
    }
    GCO_RETURN_IF_ERROR(TakeInput(request.input()));
    GCO_RETURN_IF_ERROR(TakeRescans(request.rescans()));
    cycle_.LimitWorkers(request.in_background() ? SpareCores() : kMaxWorkers);
    const uint64_t before = cycle_.stats().marked_objects;
    in_closure_ = true;
    marks_.BeginClosure();
    const Status status =
        cycle_.Closure(request.strong(), request.list_pending(), timings_, control_);
    in_closure_ = false;
    GCO_RETURN_IF_ERROR(status);
    marks_.EndClosure(cycle_.changed());
    response.set_marked_objects(cycle_.stats().marked_objects - before);
    if (const auto changes = reader_.changes()) {
      std::ranges::copy(cycle_.changed(), changes->begin());
      response.mutable_changes()->set_chunks(cycle_.changed().size());
    }
    list_sent_ = 0;
    return send_list();
  });
}

Status Tenant::PostClosure(const Caller& caller, const v1::PostClosureRequest& request,
                           v1::PostClosureResponse& response) {
  const Stage expected = request.continue_list() ? Stage::kPostClosureList : Stage::kClosed;
  return Call(Phase::kPostClosure, caller, {expected}, [&]() -> Status {
    if (!request.continue_list()) {
      GCO_RETURN_IF_ERROR(cycle_.PostClosure(request.strengths()));
      list_sent_ = 0;
    }
    SendListPart(Stage::kPostClosureList, *response.mutable_list());
    return {};
  });
}

void Tenant::AddRootScan(const v1::ReleaseRequest& request) {
  const auto time = [](uint64_t nanoseconds) {
    return std::chrono::nanoseconds(std::min(nanoseconds, uint64_t{1} << 50));
  };
  const auto phase = std::ranges::find(request.vm_phases(), InfoOf(Phase::kScanRoots).name,
                                       &v1::PhaseTiming::name);
  if (phase == request.vm_phases().end()) return;
  timings_.AddWall(Phase::kScanRoots, time(phase->wall_ns()));
  timings_.ExpectWorkers(Phase::kScanRoots, phase->workers_size());
  uint32_t number = 0;
  for (const v1::WorkerTiming& worker : phase->workers()) {
    timings_.AddWorker(Phase::kScanRoots, number++,
                       {worker.ran(), time(worker.time_ns()), worker.objects()});
  }
}

Status Tenant::Release(const Caller& caller, const v1::ReleaseRequest& request,
                       v1::ReleaseResponse& response) {
  return Call(Phase::kRelease, caller,
              {Stage::kPrepared, Stage::kRooted, Stage::kClosed, Stage::kClosureList,
               Stage::kPostClosureList, Stage::kFailed},
              [&] {
                AddRootScan(request);
                EndCycle(*response.mutable_report());
                return Status();
              });
}

void Tenant::EndCycle(v1::CycleReport& report) {
  {
    const PhaseScope scope(timings_, Phase::kRelease);
    cycle_.Release();
    host_.CleanUpLater(marks_.Retire());
  }
  const CycleStats& stats = cycle_.stats();
  report.set_engine(stats.used_gpu ? v1::ENGINE_CUDA : v1::ENGINE_CPU);
  report.set_engine_reason(stats.engine_reason);
  report.set_batch_size(stats.batch_size);
  report.set_closures(stats.closures);
  report.set_marked_objects(stats.marked_objects);
  report.set_uploaded_bytes(stats.uploaded_bytes);
  char slow_reason[Status::kMessageSize];
  stats.slow_objects.Describe(slow_reason);
  report.set_slow_objects(stats.slow_objects.total());
  report.set_slow_reason(slow_reason);
  statistics_.SetSlowObjects(report.slow_objects(), slow_reason);
  AddPhases(timings_, report);

  record_.set_tenant_id(identity_.id);
  record_.set_tenant_name(identity_.name);
  record_.set_pid(identity_.pid);
  record_.set_pause_ns(Nanoseconds(Clock::now() - start_));
  record_.set_heap_bytes(reader_.committed_bytes());
  *record_.mutable_report() = report;
  {
    const std::lock_guard lock(mutex_);
    cycle_start_.reset();
  }
  statistics_.CountPause(record_.pause_ns());
  stage_ = Stage::kIdle;
  ForgetDetachedLocked();
  host_.CloseCycle(std::move(record_));
}

}  // namespace gcoffload::daemon
