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

Tenants::Tenants(const Limits& limits, Engines& engines, History& history, Metrics& metrics,
                 Refusals& refusals)
    : limits_(limits),
      engines_(engines),
      history_(history),
      metrics_(metrics),
      refusals_(refusals),
      supervisor_(&Tenants::Supervise, this),
      cleaner_(&Tenants::CleanUp, this) {}

Tenants::~Tenants() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  cycle_opened_.notify_one();
  supervisor_.join();
  chore_added_.notify_one();
  cleaner_.join();
}

Status Tenants::Add(Identity identity, Descriptor connection, std::shared_ptr<Tenant>& added) {
  if (getrandom(identity.token.data(), identity.token.size(), 0) < 0) {
    return Status::FromErrno("cannot add a tenant");
  }
  std::unique_lock lock(mutex_);
  const auto siblings = std::ranges::count_if(
      tenants_, [&](const auto& entry) { return entry.second->identity().uid == identity.uid; });
  if (siblings >= limits_.tenants_per_uid) {
    return {Code::kResourceExhausted, "uid %u has reached max-tenants, %u", identity.uid,
            limits_.tenants_per_uid};
  }
  std::erase_if(mapped_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<MappedBytes> mapped = mapped_[identity.uid].lock();
  if (mapped == nullptr) mapped_[identity.uid] = mapped = std::make_shared<MappedBytes>(0);
  identity.id = ++last_id_;
  added = tenants_[identity.token] =
      std::make_shared<Tenant>(identity, std::move(connection), mapped, limits_,
                               engines_.NewTracer(), static_cast<Host&>(*this));
  lock.unlock();
  spdlog::info("tenant {} joined: pid {}, uid {}, name {}", identity.id, identity.pid, identity.uid,
               identity.name);
  return {};
}

void Tenants::Remove(std::shared_ptr<Tenant> tenant) {
  tenant->End({Code::kCancelled, "it disconnected"});
  const Identity& identity = tenant->identity();
  const Status reason = tenant->ended().value();
  if (reason.code() == Code::kResourceExhausted) refusals_.Count(reason, ApplicantFor(*tenant));
  spdlog::info("tenant {} left: {}", identity.id, reason.message());
  {
    const std::lock_guard lock(mutex_);
    tenants_.erase(identity.token);
    leaving_.push_back(tenant.get());
    if (reason.code() != Code::kCancelled)
      endings_.push_back({identity.token, identity.uid, reason});
    if (endings_.size() > kEndingsKept) endings_.pop_front();
  }
  CleanUpLater([this, leaving = std::move(tenant)]() mutable {
    // Others hold it only for a moment, or until its cancelled call returns.
    while (leaving.use_count() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    {
      const std::lock_guard lock(mutex_);
      std::erase(leaving_, leaving.get());
    }
    leaving.reset();
    // The allocator would keep what a crowd needed. Trimming takes its locks, so not in a pause.
    if (IsIdle()) malloc_trim(0);
  });
}

Status Tenants::Detach(const std::shared_ptr<Tenant>& tenant, uint32_t segment) {
  std::shared_ptr<TenantSegment> detached;
  GCO_RETURN_IF_ERROR(tenant->Detach(segment, detached));
  CleanUpLater([tenant, last_hold = std::move(detached)] { tenant->ForgetDetached(); });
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
  const char* const fallback = version ? "version" : "refused";
  tenant.statistics().CountRefusedCycle(fallback);
  metrics_.CountFallbacks(fallback, 1);
}

void Tenants::SetDraining(bool draining) {
  const std::lock_guard lock(mutex_);
  draining_ = draining;
  cycle_closed_.notify_all();
}

uint32_t Tenants::FinishCycles(Deadline deadline) {
  {
    std::unique_lock lock(mutex_);
    if (cycle_closed_.wait_until(lock, deadline, [&] { return open_cycles_ == 0 || !draining_; })) {
      return 0;
    }
  }
  uint32_t evicted = 0;
  for (const auto& tenant : All()) {
    if (!tenant->in_cycle()) continue;
    const Status reason(Code::kUnavailable, "its cycle outlasted a drain");
    tenant->End(reason);
    refusals_.Count(reason, ApplicantFor(*tenant));
    ++evicted;
  }
  return evicted;
}

bool Tenants::DrainIfIdle() {
  const std::lock_guard lock(mutex_);
  if (open_cycles_ != 0 || draining_) return false;
  draining_ = true;
  return true;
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
  const std::lock_guard lock(mutex_);
  status.set_draining(draining_);
  status.set_tenants(static_cast<uint32_t>(tenants_.size()));
  status.set_open_cycles(open_cycles_);
  status.set_queue_depth(static_cast<uint32_t>(std::ranges::count_if(
      tenants_, [](const auto& entry) { return entry.second->in_closure(); })));
  Clock::duration stall{};
  for (const auto& [token, tenant] : tenants_) stall = std::max(stall, tenant->Stall());
  for (const Tenant* tenant : leaving_) stall = std::max(stall, tenant->Stall());
  status.set_longest_stall_ns(Nanoseconds(stall));
  return status;
}

Status Tenants::OpenCycle() {
  const std::lock_guard lock(mutex_);
  if (draining_) return {Code::kUnavailable, "the daemon is draining"};
  if (open_cycles_ >= limits_.open_cycles) {
    return {Code::kUnavailable, "the daemon has reached max-queue, %u", limits_.open_cycles};
  }
  ++open_cycles_;
  cycle_opened_.notify_one();
  return {};
}

void Tenants::CloseCycle(std::optional<v1::CycleRecord> record) {
  if (record) {
    const History::Record added = history_.Add(*std::move(record));
    metrics_.CountCycle(*added);
    if (added->error().empty()) {
      spdlog::debug("tenant {} marked {} objects in {:.3f} ms: {}", added->tenant_id(),
                    added->report().marked_objects(), static_cast<double>(added->pause_ns()) / 1e6,
                    added->report().engine_reason());
    } else {
      spdlog::warn("tenant {}'s cycle failed: {}", added->tenant_id(), added->error());
    }
  }
  const std::lock_guard lock(mutex_);
  --open_cycles_;
  cycle_closed_.notify_all();
}

void Tenants::CountFallbacks(const char* reason, uint64_t cycles) {
  metrics_.CountFallbacks(reason, cycles);
}

bool Tenants::IsIdle() const {
  const std::lock_guard lock(mutex_);
  return open_cycles_ == 0;
}

void Tenants::Supervise() {
  for (;;) {
    {
      std::unique_lock lock(mutex_);
      cycle_opened_.wait(lock, [&] { return open_cycles_ != 0 || stopping_; });
      if (stopping_) return;
    }
    std::this_thread::sleep_for(kSupervisionPeriod);
    const Clock::time_point now = Clock::now();
    for (const auto& tenant : All()) tenant->Supervise(now);
  }
}

void Tenants::CleanUpLater(std::function<void()> chore) {
  const std::lock_guard lock(mutex_);
  chores_.push_back(std::move(chore));
  chore_added_.notify_one();
}

void Tenants::CleanUp() {
  for (;;) {
    std::unique_lock lock(mutex_);
    chore_added_.wait(lock, [&] { return !chores_.empty() || stopping_; });
    if (chores_.empty()) return;
    const std::function<void()> chore = std::move(chores_.front());
    chores_.pop_front();
    lock.unlock();
    chore();
  }
}

}  // namespace gcoffload::daemon
