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
    return Call(Phase::kPrepare, &Tenant::Prepare, *context, *request, *response);
  }
  grpc::Status PreClosure(Context* context, const v1::PreClosureRequest* request,
                          v1::PreClosureResponse* response) override {
    return Call(Phase::kPreClosure, &Tenant::PreClosure, *context, *request, *response);
  }
  grpc::Status Closure(Context* context, const v1::ClosureRequest* request,
                       v1::ClosureResponse* response) override {
    return Call(Phase::kClosure, &Tenant::Closure, *context, *request, *response);
  }
  grpc::Status PostClosure(Context* context, const v1::PostClosureRequest* request,
                           v1::PostClosureResponse* response) override {
    return Call(Phase::kPostClosure, &Tenant::PostClosure, *context, *request, *response);
  }
  grpc::Status Release(Context* context, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* response) override {
    return Call(Phase::kRelease, &Tenant::Release, *context, *request, *response);
  }

 private:
  template <typename Request, typename Response>
  grpc::Status Call(Phase phase, Status (Tenant::*method)(const Caller&, const Request&, Response&),
                    const Context& context, const Request& request, Response& response) {
    const std::optional<ucred> peer = CallerOf(context);
    if (!peer) return {grpc::UNAUTHENTICATED, "the daemon cannot tell who is calling"};
    const std::shared_ptr<Tenant> tenant = tenants_.Find(request.token(), peer->uid);
    if (tenant == nullptr) {
      const std::optional<Status> why = tenants_.WhyEnded(request.token(), peer->uid);
      return {grpc::UNAUTHENTICATED, why ? std::string("the tenant has ended: ") + why->message()
                                         : "the token is not that of a live tenant of this user"};
    }
    const Caller caller{DeadlineOf(context), [&] { return context.IsCancelled(); }};
    const Status status = ((*tenant).*method)(caller, request, response);
    if (status.ok()) return grpc::Status::OK;
    tenants_.NoteFailure(*tenant, phase, status);
    return {static_cast<grpc::StatusCode>(status.code()), status.message()};
  }

  Tenants& tenants_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewCollectorService(Tenants& tenants) {
  return std::make_unique<CollectorService>(tenants);
}

}  // namespace gcoffload::daemon
