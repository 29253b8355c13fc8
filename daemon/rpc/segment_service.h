// Serves segments.sock, on one thread that never waits for a tenant.
#pragma once

#include "daemon/tenant/tenants.h"

namespace gcoffload::daemon {

class SegmentService {
 public:
  SegmentService(Tenants& tenants, Refusals& refusals);
  // Ends every tenant.
  ~SegmentService();

  // A Listener's handler.
  void Add(int socket, const Status& refusal);

 private:
  struct Connection {
    Descriptor socket;
    std::shared_ptr<Tenant> tenant;
  };

  void Serve();
  // False once the connection is over.
  bool Answer(Connection& connection);
  Status Handle(Connection& connection, const hand_over::Request& request, Descriptor attached);

  Tenants& tenants_;
  Refusals& refusals_;
  const Descriptor poller_;
  const Descriptor stop_;
  std::mutex mutex_;
  std::map<int, Connection> connections_;
  std::thread thread_;
};

}  // namespace gcoffload::daemon
