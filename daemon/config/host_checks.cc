#include "daemon/config/host_checks.h"

#include <grp.h>
#include <sys/socket.h>

#include <cstdio>
#include <cstring>
#include <filesystem>

#include "daemon/telemetry/http_server.h"
#include "shm/sockets.h"

namespace gcoffload::daemon {
namespace {

bool DaemonIsRunning(const std::string& socket_dir) {
  Descriptor socket;
  return ConnectSocket(socket_dir.c_str(), kCollectorSocket, SOCK_STREAM, socket).ok();
}

}  // namespace

std::optional<gid_t> AdminGroup(const Options& options) {
  if (options.admin_group.empty()) return std::nullopt;
  const group* found = getgrnam(options.admin_group.c_str());
  if (found == nullptr) {
    throw options.Fault("admin-group", "there is no group " + options.admin_group);
  }
  if (geteuid() != 0 && found->gr_gid != getegid() && group_member(found->gr_gid) == 0) {
    throw options.Fault("admin-group", "the daemon's user must be a member of " +
                                           options.admin_group + ", and this user is not");
  }
  return found->gr_gid;
}

void CheckSocketDir(const Options& options, bool writable) {
  const auto fault = [&](const std::string& why) { return options.Fault("socket-dir", why); };
  if (options.socket_dir.empty()) throw fault("it is empty");
  sockaddr_un longest{};
  if (const Status status = SocketAddress(options.socket_dir.c_str(), kCollectorSocket, longest);
      !status.ok()) {
    throw fault(status.message());
  }
  if (!writable) return;
  // The daemon makes the directories that are missing.
  std::filesystem::path existing = std::filesystem::absolute(options.socket_dir);
  std::error_code unknown;
  while (!exists(symlink_status(existing, unknown))) existing = existing.parent_path();
  if (!is_directory(existing, unknown)) throw fault(existing.string() + " is not a directory");
  if (eaccess(existing.c_str(), W_OK | X_OK) != 0) {
    throw fault("cannot write in " + existing.string() + ": " + std::strerror(errno));
  }
  const std::string lock = options.socket_dir + "/" + kLockFile;
  if (eaccess(lock.c_str(), R_OK | W_OK) != 0 && errno != ENOENT) {
    throw fault("cannot open " + lock + ": " + std::strerror(errno));
  }
}

void CheckMetricsAddress(const Options& options) {
  std::vector<Descriptor> sockets;  // held, as one address may clash with another
  for (const std::string& address : options.metrics) {
    try {
      sockets.push_back(ListenOn(address));
    } catch (const std::runtime_error& error) {
      // Settings are checked before a restart, when the old daemon still has its port.
      const auto* refusal = dynamic_cast<const std::system_error*>(&error);
      const bool in_use = refusal != nullptr && refusal->code() == std::errc::address_in_use;
      if (!in_use || !DaemonIsRunning(options.socket_dir))
        throw options.Fault("metrics", error.what());
      std::fprintf(stderr, "gcoffloadd: %s is in use, presumably by the running daemon\n",
                   address.c_str());
    }
  }
}

}  // namespace gcoffload::daemon
