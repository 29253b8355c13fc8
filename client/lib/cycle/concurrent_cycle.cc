// The parts of a Collection that only a concurrent cycle uses.
//
// A closure that runs while the VM does is the same call as any other, sent at its start and
// answered at a later poll. Until then the VM's marks, journal and input stay as they are, so a
// fallback at a poll is the usual one. Cancelling only raises a flag: the thread that next polls or
// releases acts on it, and it is looked at before the daemon's fate is, so that a cancelled closure
// is never repeated in this process.
#include "client/lib/api/errors.h"
#include "client/lib/cycle/collection.h"

namespace gcoffload::client {
namespace {

// How soon a waiting thread notices a cancel.
constexpr auto kCancelCheck = std::chrono::milliseconds(2);
// Polls in `stall_ms`, for a stall to be noticed in time.
constexpr uint32_t kPollsInStall = 4;

static_assert(sizeof(gco_extent) == sizeof(AddressRange));

}  // namespace

Status Collection::ExpectConcurrent(const char* function,
                                    std::initializer_list<Stage> stages) const {
  GCO_RETURN_IF_ERROR(Expect(function, stages));
  if (concurrent_) return {};
  return {Code::kFailedPrecondition, "%s needs a cycle begun with GCO_CYCLE_CONCURRENT", function};
}

Status Collection::CheckCancel() {
  if (!concurrent_) return {};
  const Status status = JobControl{&cancelled_}.Check(Clock::now());
  if (!status.ok() && session_ != nullptr && heap_.shared()) session_->Cancel();
  return status;
}

// Both the daemon and the local engine work from tables that they have compiled.
Status Collection::Redescribe() {
  if (!concurrent_ || !heap_.ChangedSince(described_revision_)) return {};
  TakeImage();
  ForgetCensusModel();
  if (session_ != nullptr) return session_->Redescribe(image_);
  local_.Suspend();
  return local_.Resume(image_, {});
}

void Collection::NoteForRescan(AddressRange range) {
  if (in_concurrent_cycle() && !noted_.Push(range)) notes_lost_ = true;
}

Status Collection::TakeNotes() {
  if (notes_lost_ || !input_.rescans.Append(noted_)) return OutOfMemory("writes");
  noted_.Clear();
  return {};
}

Status Collection::Rescan(gco_written* written) {
  GCO_RETURN_IF_ERROR(
      ExpectConcurrent("gco_rescan", {Stage::kPrepared, Stage::kRooted, Stage::kClosed}));
  if (image_.census.enabled != 0) {
    return {Code::kInvalidArgument, "a cycle that takes a census cannot rescan"};
  }
  const PhaseScope scope(timings_, Phase::kTakeWrites);
  verifier_.ForgetRoots();
  rescanning_ = true;
  if (session_ == nullptr) cards_cleared_in_ = 0;
  written_.Clear();
  const bool complete = heap_.TakeWrites(true, written_) && written_.Append(noted_);
  noted_.Clear();
  Coalesce(written_);
  if (!complete || !input_.rescans.Append(written_)) {
    cards_cleared_in_ = 0;
    return Settle(OutOfMemory("writes"), stage_);
  }
  if (written == nullptr) return {};
  *written = {reinterpret_cast<const gco_extent*>(written_.data()), written_.size(), 0};
  for (const AddressRange& range : written_) written->bytes += range.size;
  return {};
}

Status Collection::StartClosure(uint32_t strong) {
  GCO_RETURN_IF_ERROR(ExpectConcurrent("gco_closure_start", {Stage::kRooted, Stage::kClosed}));
  const Status status = Start(strong, true);
  verifier_.ForgetRoots();
  return status;
}

Status Collection::Start(uint32_t strong, bool in_background) {
  const PhaseScope scope(timings_, Phase::kClosure);

  marks_complete_ = false;
  Status status = CheckCancel();
  if (status.ok() && std::exchange(rescanning_, false)) status = TakeNotes();
  if (status.ok()) status = BeginClosure(strong, in_background);
  running_since_ = Clock::now();
  if (status.ok() && session_ != nullptr) {
    awaited_socket_.store(session_->socket(), std::memory_order_relaxed);
  }
  return Settle(status, Stage::kRunning);
}

std::optional<Status> Collection::PollClosure(gco_list* deferred) {
  GCO_RETURN_IF_ERROR(Expect("gco_closure_poll", {Stage::kRunning}));
  if (deferred != nullptr) *deferred = {};
  Status status = CheckCancel();
  if (status.ok() && session_ != nullptr && heap_.shared() && session_->IsAtWork()) {
    return std::nullopt;
  }
  awaited_socket_.store(-1, std::memory_order_relaxed);
  timings_.AddWall(Phase::kClosure, Clock::now() - running_since_);
  const PhaseScope scope(timings_, Phase::kClosure);
  if (status.ok()) status = EndClosure();
  return Deliver(status, deferred);
}

// The number may be stale, or even another file's by now. That can only make the sleep shorter or,
// up to its limit, longer.
void Collection::WaitForClosure(uint32_t timeout_ms) const {
  const Deadline end =
      Clock::now() +
      std::chrono::milliseconds(std::min(timeout_ms, heap_.options().stall_ms / kPollsInStall + 1));
  for (Clock::time_point now = Clock::now(); now < end; now = Clock::now()) {
    const int socket = awaited_socket_.load(std::memory_order_relaxed);
    if (socket < 0 || cancelled_.load(std::memory_order_relaxed) ||
        WaitUntilReady(socket, POLLIN, std::min<Deadline>(end, now + kCancelCheck))) {
      return;
    }
  }
}

Status Collection::CloseConcurrently(uint32_t strong, gco_list* deferred) {
  GCO_RETURN_IF_ERROR(Start(strong, false));
  for (;;) {
    WaitForClosure(UINT32_MAX);
    if (const std::optional<Status> status = PollClosure(deferred)) return *status;
  }
}

void Collection::EndConcurrentCycle() {
  awaited_socket_.store(-1, std::memory_order_relaxed);
  // These were taken from the cards, and may not have reached a copy on a GPU.
  if (!input_.rescans.empty()) cards_cleared_in_ = 0;
  input_.rescans.Trim();
  noted_.Trim();
  notes_lost_ = rescanning_ = false;
  for (const auto& space : heap_.spaces()) space->ClearMarksOfDecommitted();
}

}  // namespace gcoffload::client
