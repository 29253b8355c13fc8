#include <charconv>

#include "daemon/rpc/listener.h"
#include "daemon/rpc/services.h"
#include "daemon/tenant/tenants.h"
#include "gcoffload/v1/collector.grpc.pb.h"

namespace gcoffload::daemon {
namespace {

using Context = grpc::ServerContext;

// gRPC names a connection that it was handed by its descriptor, which stays open during a call.
std::optional<ucred> CallerOf(const Context& context) {
  int socket = -1;
  const std::string peer = context.peer();
  if (peer.starts_with("fd:")) std::from_chars(&peer[3], peer.data() + peer.size(), socket);
  return PeerOf(socket);
}

Deadline DeadlineOf(const Context& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return left > std::chrono::hours(24) ? Deadline::max() : Clock::now() + left;
}

class CollectorService final : public v1::Collector::Service {
 public:
  explicit CollectorService(Tenants& tenants) : tenants_(tenants) {}

  grpc::Status Prepare(Context* context, const v1::PrepareRequest* request,
                       v1::PrepareResponse* response) override {
    return Call(Phase::kPrepare, &TenantCycles::Prepare, *context, *request, *response);
  }
  grpc::Status PreClosure(Context* context, const v1::PreClosureRequest* request,
                          v1::PreClosureResponse* response) override {
    return Call(Phase::kPreClosure, &TenantCycles::PreClosure, *context, *request, *response);
  }
  grpc::Status Closure(Context* context, const v1::ClosureRequest* request,
                       v1::ClosureResponse* response) override {
    return Call(Phase::kClosure, &TenantCycles::Closure, *context, *request, *response);
  }
  grpc::Status PostClosure(Context* context, const v1::PostClosureRequest* request,
                           v1::PostClosureResponse* response) override {
    return Call(Phase::kPostClosure, &TenantCycles::PostClosure, *context, *request, *response);
  }
  grpc::Status FindSlots(Context* context, const v1::FindSlotsRequest* request,
                         v1::FindSlotsResponse* response) override {
    return Call(Phase::kFindSlots, &TenantCycles::FindSlots, *context, *request, *response);
  }
  grpc::Status Release(Context* context, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* response) override {
    return Call(Phase::kRelease, &TenantCycles::Release, *context, *request, *response);
  }

  grpc::Status Account(Context* context, const v1::AccountRequest* request,
                       v1::AccountResponse*) override {
    std::shared_ptr<Tenant> tenant;
    grpc::Status found = Authenticate(*context, request->token(), tenant);
    if (found.ok()) tenant->statistics().TakeAccount(*request);
    return found;
  }

 private:
  grpc::Status Authenticate(const Context& context, const std::string& token,
                            std::shared_ptr<Tenant>& tenant) const {
    const std::optional<ucred> peer = CallerOf(context);
    if (!peer) return {grpc::UNAUTHENTICATED, "the daemon cannot tell who is calling"};
    tenant = tenants_.Find(token, peer->uid);
    if (tenant != nullptr) return grpc::Status::OK;
    const std::optional<Status> why = tenants_.WhyEnded(token, peer->uid);
    return {grpc::UNAUTHENTICATED, why ? std::string("the tenant has ended: ") + why->message()
                                       : "the token is not that of a live tenant of this user"};
  }

  template <typename Request, typename Response>
  grpc::Status Call(Phase phase,
                    Status (TenantCycles::*method)(const JobControl&, const Request&, Response&),
                    const Context& context, const Request& request, Response& response) {
    std::shared_ptr<Tenant> tenant;
    if (grpc::Status found = Authenticate(context, request.token(), tenant); !found.ok())
      return found;
    const Caller caller{DeadlineOf(context), [&] { return context.IsCancelled(); }};
    const Status status =
        tenant->Call(caller, [&](TenantCycles& cycles, const JobControl& control) {
          return (cycles.*method)(control, request, response);
        });
    if (!status.ok()) {
      tenants_.NoteFailure(*tenant, phase, status);
      return {static_cast<grpc::StatusCode>(status.code()), status.message()};
    }
    if constexpr (std::is_same_v<Request, v1::PrepareRequest>) {
      tenant->statistics().CountFallbacks(request.fallbacks());
    }
    return grpc::Status::OK;
  }

  Tenants& tenants_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewCollectorService(Tenants& tenants) {
  return std::make_unique<CollectorService>(tenants);
}

}  // namespace gcoffload::daemon
