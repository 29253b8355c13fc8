// The daemon's gRPC services. Each call runs on a thread of its own.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <functional>
#include <memory>

namespace gcoffload::daemon {

class Admission;
class History;
class Tenants;

std::unique_ptr<grpc::Service> NewCollectorService(Tenants& tenants);

// `on_change` is called when draining starts or ends.
std::unique_ptr<grpc::Service> NewAdminService(Tenants& tenants, Admission& admission,
                                               const History& history,
                                               std::function<void()> on_change);

}  // namespace gcoffload::daemon
