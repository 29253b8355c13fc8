// One VM's heap as the daemon knows it: its segments, and the order of its calls.
#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "daemon/telemetry/tenant_statistics.h"
#include "daemon/tenant/heap_reader.h"
#include "daemon/tenant/tenant_marks.h"
#include "gcoffload/v1/admin.pb.h"
#include "kernels/cycle/cycle.h"
#include "shm/hand_over.h"

namespace gcoffload::daemon {

struct Identity {
  uint64_t id;
  std::string name;  // plain text
  pid_t pid;
  uid_t uid;
  hand_over::Token token;
};

// What a tenant needs of the daemon.
class Host {
 public:
  // Each successful OpenCycle is followed by one CloseCycle, with a record if Prepare succeeded.
  virtual Status OpenCycle() = 0;
  virtual void CloseCycle(std::optional<v1::CycleRecord> record) = 0;
  virtual void CountFallbacks(const char* reason, uint64_t cycles) = 0;
  // Runs it on another thread.
  virtual void CleanUpLater(std::function<void()> chore) = 0;

 protected:
  ~Host() = default;
};

// The caller's side of a call.
struct Caller {
  Deadline deadline;
  std::function<bool()> gave_up;
};

// Any thread may call anything. Only the calls of a cycle, ForgetDetached and the destructor wait.
class Tenant {
 public:
  // `connection` is the tenant's own copy of its socket, which End shuts down.
  Tenant(Identity identity, Descriptor connection, std::shared_ptr<MappedBytes> mapped,
         const Limits& limits, std::unique_ptr<Tracer> tracer, Host& host);
  ~Tenant();

  const Identity& identity() const { return identity_; }
  v1::TenantStatus status() const;
  TenantStatistics& statistics() { return statistics_; }
  bool in_cycle() const;
  bool in_closure() const { return in_closure_; }

  Status Attach(uint32_t number, hand_over::Role role, Descriptor descriptor);
  // Hands back the segment, since unmapping it can take long. An open cycle keeps its own hold.
  Status Detach(uint32_t number, std::shared_ptr<TenantSegment>& detached);
  void ForgetDetached();

  Status Prepare(const Caller& caller, const v1::PrepareRequest& request, v1::PrepareResponse&);
  Status PreClosure(const Caller& caller, const v1::PreClosureRequest& request,
                    v1::PreClosureResponse&);
  Status Closure(const Caller& caller, const v1::ClosureRequest& request,
                 v1::ClosureResponse& response);
  Status PostClosure(const Caller& caller, const v1::PostClosureRequest& request,
                     v1::PostClosureResponse& response);
  Status Release(const Caller& caller, const v1::ReleaseRequest& request,
                 v1::ReleaseResponse& response);

  // Every few milliseconds during a cycle: cancels a call whose caller has given up, and ends a
  // tenant whose cycle is too long.
  void Supervise(Clock::time_point now);
  // How long the work on its call has not advanced; zero outside a call.
  Clock::duration Stall() const;

  // Cancels its job and hangs up. The first reason stands.
  void End(const Status& reason);
  std::optional<Status> ended() const;

 private:
  enum class Stage { kIdle, kPrepared, kRooted, kClosed, kClosureList, kPostClosureList, kFailed };

  // Runs `work` if the tenant is in one of `stages` and in no other call.
  Status Call(Phase phase, const Caller& caller, std::initializer_list<Stage> stages,
              const std::function<Status()>& work);
  Status BeginCycle(const v1::PrepareRequest& request);
  Status ClearPublishedMarks();
  Status NoteWrites(const v1::Table& table);
  void NoteFallbacks(const v1::PrepareRequest& request);
  Status CheckConcurrent(const char* what) const;
  Status Redescribe();
  Status TakeInput(const v1::Input& input);
  Status TakeRescans(const v1::Table& table);
  void SendListPart(Stage unfinished, v1::ListPart& part);
  void AddRootScan(const v1::ReleaseRequest& request);
  void EndCycle(v1::CycleReport& report);
  void ForgetDetachedLocked();

  const Identity identity_;
  const Descriptor connection_;
  const std::shared_ptr<MappedBytes> mapped_;
  const Limits& limits_;
  Host& host_;
  const std::shared_ptr<Alarm> alarm_ = std::make_shared<Alarm>();
  std::atomic<bool> in_closure_ = false;
  mutable uint64_t progress_ = 0;  // for JobControl
  TenantStatistics statistics_;

  mutable std::mutex mutex_;  // never held for long
  Segments attached_;
  std::map<uint32_t, hand_over::Role> roles_;
  bool has_detached_ = false;
  const Caller* caller_ = nullptr;
  std::optional<Clock::time_point> cycle_start_;
  std::optional<Status> ended_;

  std::mutex cycle_mutex_;
  Stage stage_ = Stage::kIdle;
  Segments held_;  // outlives the tracer, which may have them pinned
  const std::unique_ptr<Tracer> tracer_;
  HeapReader reader_{limits_};
  TenantMarks marks_{*tracer_};
  JobControl control_;  // of the call in progress
  Cycle cycle_{*tracer_, limits_.items};
  uint64_t epoch_ = 0;
  bool copies_are_current_ = false;  // up to the Prepare of `epoch_`
  size_t list_sent_ = 0;
  Clock::time_point start_;
  PhaseTimings timings_;
  v1::CycleRecord record_;
};

}  // namespace gcoffload::daemon
