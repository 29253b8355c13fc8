#include "client/lib/session/session.h"

namespace gcoffload::client {
namespace {

using format::Item;

// Spaces number their segments from 1.
constexpr uint32_t kTablesSegment = 0;
constexpr uint32_t kExchangeSegment = UINT32_MAX;

#define GCO_METHOD(name) "/gcoffload.v1.Collector/" name

Gcoffload__V1__Table ToMessage(const format::Table& table) {
  Gcoffload__V1__Table message = GCOFFLOAD__V1__TABLE__INIT;
  message.offset = Raw(table.offset);
  message.count = table.count;
  return message;
}

gco_fallback FallbackFor(Code answer) {
  switch (answer) {
    case Code::kUnimplemented:
      return GCO_FALLBACK_VERSION;
    case Code::kUnavailable:
    case Code::kResourceExhausted:
    case Code::kPermissionDenied:
      return GCO_FALLBACK_REFUSED;
    case Code::kDeadlineExceeded:
      return GCO_FALLBACK_DEADLINE;
    default:
      return GCO_FALLBACK_DAEMON_ERROR;
  }
}

}  // namespace

struct Session::InputMessage {
  Gcoffload__V1__Input input = GCOFFLOAD__V1__INPUT__INIT;
  Gcoffload__V1__Table writes;
  Gcoffload__V1__Table preset_ranges;
  Gcoffload__V1__Table roots;
  Gcoffload__V1__Table* root_tables[1] = {&roots};
};

Status Session::Fail(const Status& status, gco_fallback fallback) {
  if (!status.ok()) {
    fallback_ = fallback;
    usable_ = false;
  }
  return status;
}

Status Session::FailHandOver(const Status& status) {
  if (status.code() == Code::kDeadlineExceeded) return Fail(status, GCO_FALLBACK_STALLED);
  return Fail(status, status.code() == Code::kUnavailable ? GCO_FALLBACK_NO_DAEMON
                                                          : FallbackFor(status.code()));
}

Status Session::Open(const char* socket_dir, const char* name) {
  GCO_RETURN_IF_ERROR(FailHandOver(hand_over_.Connect(socket_dir, name, Clock::now() + stall_)));
  GCO_RETURN_IF_ERROR(Fail(connection_.Connect(socket_dir), GCO_FALLBACK_NO_DAEMON));
  Segment segment;
  GCO_RETURN_IF_ERROR(FailToShare(tables_.Create(segment)));
  GCO_RETURN_IF_ERROR(FailHandOver(hand_over_.Attach(
      kTablesSegment, hand_over::Role::kTables, segment.read_only.get(), Clock::now() + stall_)));
  segment = {};
  GCO_RETURN_IF_ERROR(FailToShare(exchange_.Create(segment)));
  return FailHandOver(hand_over_.Attach(kExchangeSegment, hand_over::Role::kExchange,
                                        segment.writable.get(), Clock::now() + stall_));
}

bool Session::Attached(uint32_t segment) const {
  return std::ranges::find(attached_, segment) != attached_.end();
}

Status Session::SetSegments(std::span<const HeapSegment> segments) {
  for (size_t i = attached_.size(); i-- > 0;) {
    if (std::ranges::find(segments, attached_[i], &HeapSegment::number) != segments.end()) continue;
    GCO_RETURN_IF_ERROR(FailHandOver(hand_over_.Detach(attached_[i], Clock::now() + stall_)));
    attached_[i] = attached_.back();
    attached_.Pop();
  }
  for (const auto [number, descriptor] : segments) {
    if (Attached(number)) continue;
    if (!descriptor->Intact() || !attached_.Push(number)) {
      return Fail({Code::kUnavailable, "the program closed a space's descriptor"},
                  GCO_FALLBACK_NOT_SHARED);
    }
    GCO_RETURN_IF_ERROR(FailHandOver(hand_over_.Attach(number, hand_over::Role::kHeap,
                                                       descriptor->get(), Clock::now() + stall_)));
  }
  return {};
}

Status Session::Publish(std::span<const AddressRange> ranges, Gcoffload__V1__Table& message) {
  format::Table table = tables_.BeginTable();
  GCO_RETURN_IF_ERROR(FailToShare(tables_.Append(ranges, table)));
  message = ToMessage(table);
  return {};
}

Status Session::PublishInput(CycleInput& input, InputMessage& message) {
  tables_.BeginInput();
  format::Table roots = tables_.BeginTable();
  for (RootBuffer& buffer : input.buffers) {
    const std::span<const format::Root> unsent = std::span(buffer.roots).subspan(buffer.sent);
    GCO_RETURN_IF_ERROR(FailToShare(tables_.Append(unsent, roots)));
    buffer.sent = buffer.roots.size();
  }
  GCO_RETURN_IF_ERROR(Publish(input.writes, message.writes));
  GCO_RETURN_IF_ERROR(Publish(input.preset_ranges, message.preset_ranges));
  input.writes.Clear();
  input.preset_ranges.Clear();
  exchange_.SendPresets(input.preset_spaces);
  message.roots = ToMessage(roots);
  message.input.redescribed = std::exchange(redescribed_, false);
  message.input.preset_ranges = &message.preset_ranges;
  message.input.n_roots = 1;
  message.input.roots = message.root_tables;
  message.input.writes = &message.writes;
  message.input.preset_marks = std::exchange(input.preset_spaces, 0);
  return {};
}

std::optional<Deadline> Session::NextCheck() {
  const Clock::time_point now = Clock::now();
  const uint64_t progress = exchange_.progress();
  if (std::exchange(progress_, progress) != progress) progress_seen_ = now;
  const Deadline end = std::min(budget_end_, progress_seen_ + stall_);
  if (now >= end) return std::nullopt;
  return std::min(end, now + stall_ / 8);
}

template <typename Request>
void Session::Send(const char* path, Request& request) {
  hand_over::Token token = hand_over_.token();
  request.token = {token.size(), token.data()};
  progress_seen_ = Clock::now();
  budget_end_ = (in_background_ ? std::max(progress_seen_, due_) : progress_seen_) + budget_left_;
  connection_.Start(path, request.base);
  request.token = {};
}

template <typename Response>
Status Session::Receive(const ProtobufCMessageDescriptor& type, const Response*& response) {
  const ProtobufCMessage* message = nullptr;
  const Status status = connection_.Finish(type, *this, message);
  const Clock::duration left = budget_end_ - Clock::now();
  if (!std::exchange(in_background_, false)) budget_left_ = left;
  response = reinterpret_cast<const Response*>(message);
  if (connection_.answered()) return Fail(status, FallbackFor(status.code()));
  if (status.code() != Code::kDeadlineExceeded) return Fail(status, GCO_FALLBACK_DAEMON_LOST);
  if (left.count() <= 0) {
    return Fail({status.code(), "the cycle's budget ran out"}, GCO_FALLBACK_DEADLINE);
  }
  return Fail({status.code(), "the daemon showed no progress"}, GCO_FALLBACK_STALLED);
}

template <typename Request, typename Response>
Status Session::Call(const char* path, Request& request, const ProtobufCMessageDescriptor& type,
                     const Response*& response) {
  Send(path, request);
  return Receive(type, response);
}

template <typename Request, typename Response, typename Entry>
Status Session::ReadList(const char* path, Request request, const Response* response,
                         PageVector<Entry>& list) {
  const ProtobufCMessageDescriptor& type = *response->base.descriptor;
  request.continue_list = true;
  for (list.Clear(); response->list != nullptr;) {
    const auto part = exchange_.List<Entry>(response->list->count);
    if (!part || !list.Append(*part)) {
      return Fail({Code::kInternal, "the daemon's list does not fit"}, GCO_FALLBACK_DAEMON_ERROR);
    }
    if (response->list->remaining == 0) break;
    GCO_RETURN_IF_ERROR(Call(path, request, type, response));
  }
  return {};
}

Status Session::Tell(Account& account) {
  Gcoffload__V1__AccountRequest request = GCOFFLOAD__V1__ACCOUNT_REQUEST__INIT;
  request.fallbacks = account.Untold().data();
  request.n_fallbacks = account.Untold().size();
  request.detail = {std::strlen(account.detail()),
                    reinterpret_cast<uint8_t*>(const_cast<char*>(account.detail()))};
  request.saved_cpu_ns = account.saved_cpu_ns();
  budget_left_ = 2 * stall_;  // so that silence is a stall, as the call shows no progress
  const Gcoffload__V1__AccountResponse* response = nullptr;
  GCO_RETURN_IF_ERROR(
      Call(GCO_METHOD("Account"), request, gcoffload__v1__account_response__descriptor, response));
  account.ForgetUntold();
  return {};
}

Status Session::Describe(const HeapImage& image) {
  GCO_RETURN_IF_ERROR(FailToShare(exchange_.LayOut(image)));
  return FailToShare(tables_.Describe(image, exchange_));
}

Status Session::Redescribe(const HeapImage& image) {
  redescribed_ = true;
  return Describe(image);
}

Status Session::Prepare(const Start& start) {
  exchange_.SetCancel(false);
  GCO_RETURN_IF_ERROR(Describe(start.image));
  Gcoffload__V1__Table writes_message;
  GCO_RETURN_IF_ERROR(Publish(start.writes, writes_message));

  Gcoffload__V1__PrepareRequest request = GCOFFLOAD__V1__PREPARE_REQUEST__INIT;
  Gcoffload__V1__Due due = GCOFFLOAD__V1__DUE__INIT;
  due_ = start.due ? start.due->at : Deadline();
  if (start.due) {
    due.within_ms = static_cast<uint32_t>(std::max(Milliseconds(due_ - Clock::now()), 0.0));
    due.expected_ms = start.due->expected_ms;
    request.due = &due;
  }
  request.fallbacks = start.account.Untold().data();
  request.n_fallbacks = start.account.Untold().size();
  request.epoch = start.epoch;
  request.writes = &writes_message;
  request.writes_since_epoch = start.writes_since_epoch;
  budget_left_ = start.budget;
  const Gcoffload__V1__PrepareResponse* response = nullptr;
  const Status status =
      Call(GCO_METHOD("Prepare"), request, gcoffload__v1__prepare_response__descriptor, response);
  if (status.ok()) {
    keeps_copies_ = response->keeps_copies != 0;
    start.account.ForgetUntold();
  }
  // A refused Prepare has begun nothing, so the daemon will write nothing.
  if (!status.ok() && fallback_ == GCO_FALLBACK_REFUSED) usable_ = true;
  return status;
}

Status Session::PreClosure(CycleInput& input) {
  InputMessage message;
  GCO_RETURN_IF_ERROR(PublishInput(input, message));
  Gcoffload__V1__PreClosureRequest request = GCOFFLOAD__V1__PRE_CLOSURE_REQUEST__INIT;
  request.input = &message.input;
  const Gcoffload__V1__PreClosureResponse* response = nullptr;
  return Call(GCO_METHOD("PreClosure"), request, gcoffload__v1__pre_closure_response__descriptor,
              response);
}

Status Session::StartClosure(CycleInput& input, uint32_t strong, bool list_pending,
                             bool in_background) {
  InputMessage message;
  Gcoffload__V1__Table rescans;
  GCO_RETURN_IF_ERROR(PublishInput(input, message));
  GCO_RETURN_IF_ERROR(Publish(input.rescans, rescans));
  Gcoffload__V1__ClosureRequest request = GCOFFLOAD__V1__CLOSURE_REQUEST__INIT;
  request.input = &message.input;
  request.rescans = &rescans;
  request.strong = strong;
  request.list_pending = list_pending;
  request.in_background = in_background_ = in_background;
  Send(GCO_METHOD("Closure"), request);
  in_closure_ = true;
  return {};
}

bool Session::IsAtWork() { return connection_.AwaitsAnswer() && NextCheck().has_value(); }

Status Session::EndClosure(PageVector<Item>& list, uint64_t& marked_objects) {
  in_closure_ = false;
  const Gcoffload__V1__ClosureResponse* response = nullptr;
  GCO_RETURN_IF_ERROR(Receive(gcoffload__v1__closure_response__descriptor, response));
  marked_objects = response->marked_objects;
  if (!exchange_.ReadChanges(response->changed_chunks)) {
    return Fail({Code::kInternal, "the daemon's changes do not fit"}, GCO_FALLBACK_DAEMON_ERROR);
  }
  const Gcoffload__V1__ClosureRequest request = GCOFFLOAD__V1__CLOSURE_REQUEST__INIT;
  return ReadList(GCO_METHOD("Closure"), request, response, list);
}

// Any answer will do: the daemon writes to the exchange segment only during a call.
Status Session::StopClosure() {
  Cancel();
  in_closure_ = false;
  static_cast<void>(connection_.AwaitsAnswer());
  const Gcoffload__V1__ClosureResponse* unwanted = nullptr;
  const Status status = Receive(gcoffload__v1__closure_response__descriptor, unwanted);
  usable_ = connection_.answered();
  return usable_ ? Status() : status;
}

Status Session::PostClosure(uint32_t strengths, PageVector<Item>& list) {
  Gcoffload__V1__PostClosureRequest request = GCOFFLOAD__V1__POST_CLOSURE_REQUEST__INIT;
  request.strengths = strengths;
  const Gcoffload__V1__PostClosureResponse* response = nullptr;
  GCO_RETURN_IF_ERROR(Call(GCO_METHOD("PostClosure"), request,
                           gcoffload__v1__post_closure_response__descriptor, response));
  return ReadList(GCO_METHOD("PostClosure"), request, response, list);
}

Status Session::FindSlots(CycleInput& input, const SlotQuery& query, bool in_background,
                          PageVector<VmAddress>& list) {
  InputMessage message;
  GCO_RETURN_IF_ERROR(PublishInput(input, message));
  format::Table table = tables_.BeginTable();
  GCO_RETURN_IF_ERROR(FailToShare(tables_.Append<uint8_t>({query.targets, query.regions}, table)));
  Gcoffload__V1__Table targets = ToMessage(table);
  const Gcoffload__V1__FindSlotsRequest blank = GCOFFLOAD__V1__FIND_SLOTS_REQUEST__INIT;
  Gcoffload__V1__FindSlotsRequest request = blank;
  request.input = &message.input;
  request.targets = &targets;
  request.start = Raw(query.base);
  request.region_shift = query.region_shift;
  request.encoding = query.encoding;
  request.in_background = in_background_ = in_background;
  const Gcoffload__V1__FindSlotsResponse* response = nullptr;
  GCO_RETURN_IF_ERROR(Call(GCO_METHOD("FindSlots"), request,
                           gcoffload__v1__find_slots_response__descriptor, response));
  return ReadList(GCO_METHOD("FindSlots"), blank, response, list);
}

Status Session::Release(PhaseTimings& timings, const Gcoffload__V1__CycleReport*& report) {
  if (in_closure_) GCO_RETURN_IF_ERROR(StopClosure());
  Gcoffload__V1__ReleaseRequest request = GCOFFLOAD__V1__RELEASE_REQUEST__INIT;
  const std::span vm_phases = vm_phases_.Fill(timings);
  request.n_vm_phases = vm_phases.size();
  request.vm_phases = vm_phases.data();
  const Gcoffload__V1__ReleaseResponse* response = nullptr;
  GCO_RETURN_IF_ERROR(
      Call(GCO_METHOD("Release"), request, gcoffload__v1__release_response__descriptor, response));
  tables_.EndCycle();
  report = response->report;
  if (report == nullptr) {
    return Fail({Code::kInternal, "the daemon sent no report"}, GCO_FALLBACK_DAEMON_ERROR);
  }
  MergeDaemonPhases({report->phases, report->n_phases}, timings);
  return {};
}

}  // namespace gcoffload::client
