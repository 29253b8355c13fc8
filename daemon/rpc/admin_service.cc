#include <spdlog/spdlog.h>

#include "daemon/rpc/services.h"
#include "daemon/tenant/tenants.h"
#include "gcoffload/v1/admin.grpc.pb.h"

namespace gcoffload::daemon {
namespace {

using Context = grpc::ServerContext;
using namespace std::chrono_literals;

bool IsOf(uint64_t tenant_id, const History::Record& record) {
  return tenant_id == 0 || record->tenant_id() == tenant_id;
}

class AdminService final : public v1::Admin::Service {
 public:
  AdminService(Tenants& tenants, Admission& admission, const History& history,
               std::function<void()> on_change)
      : tenants_(tenants),
        admission_(admission),
        history_(history),
        on_change_(std::move(on_change)) {}

  grpc::Status GetStatus(Context*, const v1::GetStatusRequest*, v1::DaemonStatus* status) override {
    *status = tenants_.status();
    return grpc::Status::OK;
  }

  grpc::Status ListTenants(Context*, const v1::ListTenantsRequest*,
                           v1::ListTenantsResponse* response) override {
    auto tenants = tenants_.All();
    std::ranges::sort(tenants, {}, [](const auto& tenant) { return tenant->identity().id; });
    for (const auto& tenant : tenants) *response->add_tenants() = tenant->status();
    return grpc::Status::OK;
  }

  grpc::Status ListCycles(Context*, const v1::ListCyclesRequest* request,
                          v1::ListCyclesResponse* response) override {
    std::vector<History::Record> records = history_.After(0);
    std::erase_if(records, [&](const auto& record) { return !IsOf(request->tenant_id(), record); });
    const size_t limit = request->limit() == 0 ? SIZE_MAX : request->limit();
    for (const auto& record : std::span(records).last(std::min(limit, records.size()))) {
      *response->add_cycles() = *record;
    }
    return grpc::Status::OK;
  }

  grpc::Status WatchCycles(Context* context, const v1::WatchCyclesRequest* request,
                           grpc::ServerWriter<v1::CycleRecord>* writer) override {
    uint64_t seen = history_.last_sequence();
    writer->SendInitialMetadata();  // tells the reader that it will miss nothing from here on
    while (!context->IsCancelled()) {
      for (const History::Record& record : history_.After(seen, 200ms)) {
        seen = record->sequence();
        if (IsOf(request->tenant_id(), record)) writer->Write(*record);
      }
    }
    return grpc::Status::CANCELLED;
  }

  grpc::Status EvictTenant(Context*, const v1::EvictTenantRequest* request,
                           v1::EvictTenantResponse*) override {
    for (const auto& tenant : tenants_.All()) {
      if (tenant->identity().id != request->tenant_id()) continue;
      tenant->End({Code::kUnavailable, "an operator evicted it"});
      return grpc::Status::OK;
    }
    return {grpc::NOT_FOUND, fmt::format("there is no tenant {}", request->tenant_id())};
  }

  grpc::Status Drain(Context*, const v1::DrainRequest* request,
                     v1::DrainResponse* response) override {
    const std::chrono::milliseconds limit(std::min(request->time_limit_ms(), uint64_t{1} << 32));
    spdlog::info("draining, for {} ms at most", limit.count());
    admission_.SetDraining(true);
    on_change_();
    response->set_evicted(tenants_.FinishCycles(Clock::now() + limit));
    return grpc::Status::OK;
  }

  grpc::Status Resume(Context*, const v1::ResumeRequest*, v1::ResumeResponse*) override {
    spdlog::info("resuming");
    admission_.SetDraining(false);
    on_change_();
    return grpc::Status::OK;
  }

 private:
  Tenants& tenants_;
  Admission& admission_;
  const History& history_;
  const std::function<void()> on_change_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewAdminService(Tenants& tenants, Admission& admission,
                                               const History& history,
                                               std::function<void()> on_change) {
  return std::make_unique<AdminService>(tenants, admission, history, std::move(on_change));
}

}  // namespace gcoffload::daemon
