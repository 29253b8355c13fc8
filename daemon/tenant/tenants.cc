#include "daemon/tenant/tenants.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/random.h>

namespace gcoffload::daemon {
namespace {

constexpr auto kSupervisionPeriod = std::chrono::milliseconds(5);
// An ended tenant learns of it from its next call. This is four times the default max-queue.
constexpr size_t kEndingsKept = 1024;

std::optional<hand_over::Token> ToToken(const std::string& bytes) {
  hand_over::Token token{};
  if (bytes.size() != token.size()) return std::nullopt;
  std::ranges::copy(bytes, token.begin());
  return token;
}

}  // namespace

Applicant ApplicantFor(const Tenant& tenant) {
  const Identity& identity = tenant.identity();
  return {identity.id, identity.name, identity.pid, identity.uid};
}

Tenants::Tenants(const Limits& limits, Admission& admission, Engines& engines, History& history,
                 Metrics& metrics, Refusals& refusals)
    : limits_(limits),
      admission_(admission),
      engines_(engines),
      history_(history),
      metrics_(metrics),
      refusals_(refusals),
      supervisor_(std::bind_front(&Tenants::Supervise, this)) {}

Status Tenants::Add(Identity identity, Descriptor connection, std::shared_ptr<Tenant>& added) {
  if (getrandom(identity.token.data(), identity.token.size(), 0) < 0) {
    return Status::FromErrno("cannot add a tenant");
  }
  std::unique_lock lock(mutex_);
  const auto siblings = std::ranges::count_if(
      tenants_, [&](const auto& entry) { return entry.second->identity().uid == identity.uid; });
  if (siblings >= limits_.tenants_per_uid) {
    return Status(Code::kResourceExhausted, "uid %u has reached max-tenants, %u", identity.uid,
                  limits_.tenants_per_uid)
        .For(Refusal::kMaxTenants);
  }
  std::erase_if(mapped_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<MappedBytes> mapped = mapped_[identity.uid].lock();
  if (mapped == nullptr) mapped_[identity.uid] = mapped = std::make_shared<MappedBytes>(0);
  identity.id = ++last_id_;
  // The last holder may be a call, which must not wait for the unmapping; nor may the cleaner wait
  // for a call, which can be wedged.
  added.reset(new Tenant(identity, std::move(connection), mapped, engines_.NewTracer(),
                         {limits_, admission_, cleaner_, history_, metrics_}),
              [this](const Tenant* left) { cleaner_.Add([this, left] { Destroy(left); }); });
  tenants_[identity.token] = added;
  lock.unlock();
  spdlog::info("tenant {} joined: pid {}, uid {}, name {}", identity.id, identity.pid, identity.uid,
               identity.name);
  return {};
}

void Tenants::Remove(const std::shared_ptr<Tenant>& tenant) {
  tenant->End({Code::kCancelled, "it disconnected"});
  const Identity& identity = tenant->identity();
  const Status reason = tenant->ended().value();
  if (reason.code() == Code::kResourceExhausted) refusals_.Count(reason, ApplicantFor(*tenant));
  spdlog::info("tenant {} left: {}", identity.id, reason.message());
  const std::lock_guard lock(mutex_);
  tenants_.erase(identity.token);
  leaving_.push_back(tenant.get());
  if (reason.code() != Code::kCancelled) endings_.push_back({identity.token, identity.uid, reason});
  if (endings_.size() > kEndingsKept) endings_.pop_front();
}

void Tenants::Destroy(const Tenant* tenant) {
  {
    const std::lock_guard lock(mutex_);
    std::erase(leaving_, tenant);
  }
  delete tenant;
  // The allocator would keep what a crowd needed. Trimming takes its locks, so not in a pause.
  if (admission_.open_cycles() == 0) malloc_trim(0);
}

Status Tenants::Detach(const std::shared_ptr<Tenant>& tenant, uint32_t segment) {
  std::shared_ptr<TenantSegment> detached;
  GCO_RETURN_IF_ERROR(tenant->segments().Detach(segment, detached));
  cleaner_.Add([tenant, last_hold = std::move(detached)] { tenant->ForgetDetached(); });
  return {};
}

std::shared_ptr<Tenant> Tenants::Find(const std::string& token, uid_t uid) const {
  const std::optional<hand_over::Token> key = ToToken(token);
  const std::lock_guard lock(mutex_);
  const auto found = key ? tenants_.find(*key) : tenants_.end();
  return found != tenants_.end() && found->second->identity().uid == uid ? found->second : nullptr;
}

std::optional<Status> Tenants::WhyEnded(const std::string& token, uid_t uid) const {
  const std::optional<hand_over::Token> key = ToToken(token);
  const std::lock_guard lock(mutex_);
  for (const Ending& ending : endings_) {
    if (ending.token == key && ending.uid == uid) return ending.reason;
  }
  return std::nullopt;
}

std::vector<std::shared_ptr<Tenant>> Tenants::All() const {
  std::vector<std::shared_ptr<Tenant>> all;
  const std::lock_guard lock(mutex_);
  all.reserve(tenants_.size());
  for (const auto& [token, tenant] : tenants_) all.push_back(tenant);
  return all;
}

void Tenants::NoteFailure(Tenant& tenant, Phase phase, const Status& failure) {
  if (tenant.ended()) return;  // counted once, as it ends
  const bool version = failure.code() == Code::kUnimplemented;
  const bool refused =
      version || failure.code() == Code::kResourceExhausted || failure.code() == Code::kUnavailable;
  if (!refused && failure.code() != Code::kInvalidArgument) return;
  if (phase != Phase::kPrepare) return refusals_.Count(failure, ApplicantFor(tenant));
  refusals_.CountAndRecord(failure, ApplicantFor(tenant));
  if (!refused) return;
  tenant.statistics().CountRefusedCycle(version ? "version" : "refused");
}

uint32_t Tenants::FinishCycles(Deadline deadline) {
  if (admission_.AwaitDrained(deadline)) return 0;
  uint32_t evicted = 0;
  for (const auto& tenant : All()) {
    if (!tenant->in_cycle()) continue;
    const Status reason =
        Status(Code::kUnavailable, "its cycle outlasted a drain").For(Refusal::kDraining);
    tenant->End(reason);
    refusals_.Count(reason, ApplicantFor(*tenant));
    ++evicted;
  }
  return evicted;
}

v1::DaemonStatus Tenants::status() const {
  v1::DaemonStatus status;
  status.set_version(GCOFFLOAD_VERSION);
  status.set_format_version(format::kVersion);
  status.set_pid(getpid());
  status.set_uptime_ns(Nanoseconds(Clock::now() - start_));
  status.set_cycles(history_.cycles());
  status.set_mean_batch_size(history_.mean_batch_size());
  status.set_max_open_cycles(limits_.open_cycles);
  engines_.Describe(status);
  refusals_.Describe(status);
  status.set_draining(admission_.draining());
  status.set_open_cycles(admission_.open_cycles());
  const std::lock_guard lock(mutex_);
  status.set_tenants(static_cast<uint32_t>(tenants_.size()));
  status.set_queue_depth(static_cast<uint32_t>(std::ranges::count_if(
      tenants_, [](const auto& entry) { return entry.second->in_closure(); })));
  Clock::duration stall{};
  for (const auto& [token, tenant] : tenants_) {
    stall = std::max(stall, tenant->Stall());
    status.set_saved_cpu_ms(status.saved_cpu_ms() + tenant->statistics().saved_cpu_ms());
  }
  for (const Tenant* tenant : leaving_) stall = std::max(stall, tenant->Stall());
  status.set_longest_stall_ns(Nanoseconds(stall));
  return status;
}

void Tenants::Supervise(const std::stop_token& stop) const {
  while (admission_.AwaitCycle(stop)) {
    std::this_thread::sleep_for(kSupervisionPeriod);
    const Clock::time_point now = Clock::now();
    for (const auto& tenant : All()) tenant->Supervise(now);
  }
}

}  // namespace gcoffload::daemon
