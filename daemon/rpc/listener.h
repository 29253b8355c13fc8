// One of the daemon's sockets. The daemon accepts gRPC's connections itself, because gRPC's own
// listener tells nothing of the peer and has no say over who may connect, or how often.
#pragma once

#include <sys/socket.h>

#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "daemon/telemetry/refusals.h"
#include "shm/descriptor.h"
#include "shm/status.h"

namespace gcoffload::daemon {

std::optional<ucred> PeerOf(int socket);

class Listener {
 public:
  struct Settings {
    std::string directory;
    const char* name;
    int type;
    std::optional<gid_t> group;  // may connect, besides the daemon's user
    uint32_t connections_per_uid;
    bool for_tenants;  // who may not have the last descriptors
  };
  // Takes the new socket's number, and must close it. With a refusal, it does no more than say so.
  using Handler = std::function<void(int socket, const Status& refusal)>;

  // Replaces a stale socket, so the caller must hold the directory's lock. Throws on failure.
  Listener(const Settings& settings, Refusals& refusals, Handler handler);
  ~Listener();

 private:
  struct Connection {
    int socket;
    ino_t inode;
    uid_t uid;
  };

  void Accept();
  int AcceptOne() const;
  void RefuseForLackOfDescriptors();
  void Hand(int socket, const Status& refusal);
  Status Admit(int socket);

  const uint32_t connections_per_uid_;
  const bool for_tenants_;
  Refusals& refusals_;
  const Handler handler_;
  std::string path_;
  Descriptor socket_;
  Descriptor spare_;  // given up to accept a connection when no other is left
  std::vector<Connection> connections_;
  std::thread thread_;
};

}  // namespace gcoffload::daemon
