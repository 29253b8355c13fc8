#include "client/cli/admin_client.h"

#include <sys/socket.h>

#include "client/cli/daemon_choice.h"
#include "client/cli/exit_code.h"
#include "client/cli/modules.h"
#include "shm/sockets.h"

namespace gcoffload::cli {

std::unique_ptr<const AdminClient> AdminClient::Connect(const std::string& socket_dir_flag) {
  const std::string directory = SocketDir(socket_dir_flag);
  // gRPC would not say why it cannot connect, and would read the path as a URI.
  Descriptor socket;
  if (const auto status = ConnectSocket(directory.c_str(), kAdminSocket, SOCK_STREAM, socket);
      !status.ok()) {
    throw CommandError(
        kExitNoDaemon,
        status.message() + std::string(errno == EACCES
                                           ? "; run as root, or join the daemon's admin-group"
                                           : "; start a daemon with `systemctl start gcoffloadd` "
                                             "or `gcoffloadd --socket-dir " +
                                                 directory + "`"));
  }
  void* const module = dlopen(PathOfModule("libgcoffload-admin.so").c_str(), RTLD_LAZY);
  void* const entry = module != nullptr ? dlsym(module, "gcoffload_admin_client") : nullptr;
  if (entry == nullptr) throw CommandError(kExitFailure, dlerror());
  const auto make = reinterpret_cast<decltype(&gcoffload_admin_client)>(entry);
  return std::unique_ptr<const AdminClient>(
      make(socket.get(), (directory + "/" + kAdminSocket).c_str()));
}

}  // namespace gcoffload::cli
