// A tenant written against the protocol alone, with a stock gRPC stub. Its heap is a list of nodes.
// Tests change its public parts to misbehave.
#pragma once

#include <grpcpp/grpcpp.h>

#include "gcoffload/v1/admin.grpc.pb.h"
#include "gcoffload/v1/collector.grpc.pb.h"
#include "shm/hand_over.h"
#include "shm/segment.h"

namespace gcoffload::test {

std::shared_ptr<grpc::Channel> ChannelTo(const std::string& socket_dir, const char* socket);

template <typename Stub, typename Request, typename Response>
grpc::Status Call(Stub& stub,
                  grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                  const std::type_identity_t<Request>& request, Response& response) {
  grpc::ClientContext context;
  return (stub.*method)(&context, request, &response);
}

class WireTenant {
 public:
  static constexpr VmAddress kBase{uint64_t{1} << 40};
  static constexpr uint32_t kHeapSegment = 7;

  struct Shared {
    Segment segment;
    Mapping mapping;
    template <typename T>
    T& At(uint64_t offset) const {
      return *reinterpret_cast<T*>(mapping.address() + offset);
    }
  };

  // Throws unless the daemon takes it. The heap's segment has `heap_size` bytes, if that is more.
  WireTenant(const std::string& socket_dir, uint64_t nodes, const char* name = "wire",
             uint64_t heap_size = 0);

  format::Description& description() const { return tables.At<format::Description>(0); }
  format::Space& space() const {
    return tables.At<format::Space>(Raw(description().spaces.offset));
  }
  uint64_t CountMarks() const;

  grpc::Status Prepare();
  grpc::Status PreClosure(uint64_t roots = 1);
  grpc::Status Closure(const v1::ClosureRequest& request = {});
  grpc::Status PostClosure();
  grpc::Status FindSlots(const v1::FindSlotsRequest& request);
  grpc::Status Release();
  grpc::Status Account(const v1::AccountRequest& request);
  // The five of a cycle, up to the first that fails.
  grpc::Status Collect();

  hand_over::Client connection;
  std::string token;
  Shared heap;
  Shared tables;
  Shared exchange;
  v1::CycleReport report;
  std::map<std::string, uint64_t> fallbacks;  // to tell at each Prepare
  std::optional<v1::Due> due;                 // the same

 private:
  template <typename Request, typename Response>
  grpc::Status Send(grpc::Status (v1::Collector::Stub::*method)(grpc::ClientContext*,
                                                                const Request&, Response*),
                    std::type_identity_t<Request> request, Response* response = nullptr);

  std::unique_ptr<v1::Collector::Stub> stub_;
  uint64_t mark_bytes_;
  uint64_t epoch_ = 0;
};

}  // namespace gcoffload::test
