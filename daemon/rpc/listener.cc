#include "daemon/rpc/listener.h"

#include <poll.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstring>
#include <system_error>

#include "daemon/config/descriptor_limit.h"
#include "shm/sockets.h"

namespace gcoffload::daemon {
namespace {

ino_t InodeOf(int socket) {
  struct stat file {};
  return fstat(socket, &file) == 0 ? file.st_ino : 0;
}

}  // namespace

std::optional<ucred> PeerOf(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

Listener::Listener(const Settings& settings, Refusals& refusals, Handler handler)
    : connections_per_uid_(settings.connections_per_uid),
      for_tenants_(settings.for_tenants),
      refusals_(refusals),
      handler_(std::move(handler)),
      socket_(socket(AF_UNIX, settings.type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      spare_(Descriptor::CopyOf(socket_.get())) {
  sockaddr_un address{};
  if (const Status status = SocketAddress(settings.directory.c_str(), settings.name, address);
      !status.ok()) {
    throw std::runtime_error(status.message());
  }
  path_ = address.sun_path;
  const auto check = [&](int result, const std::string& what) {
    if (result != 0) throw std::system_error(errno, std::generic_category(), what + " " + path_);
  };
  unlink(path_.c_str());
  check(bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address),
        "cannot create");
  // Nobody can connect before listen, so the mode is right from the start.
  check(chmod(path_.c_str(), settings.group ? 0660 : 0600), "cannot set the mode of");
  if (settings.group && *settings.group != getegid()) {
    check(chown(path_.c_str(), -1, *settings.group),
          "the daemon must be a member of the group that is to own");
  }
  check(listen(socket_.get(), SOMAXCONN), "cannot listen on");
  thread_ = std::thread(&Listener::Accept, this);
}

Listener::~Listener() {
  unlink(path_.c_str());
  shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

void Listener::Accept() {
  for (;;) {
    // A blocking accept would hold a descriptor's number while it waited.
    pollfd waiting{socket_.get(), POLLIN, 0};
    if (poll(&waiting, 1, -1) != 1) continue;
    if ((waiting.revents & POLLHUP) != 0) return;  // shut down
    if (!spare_) spare_ = Descriptor::CopyOf(socket_.get());
    if (const int socket = AcceptOne(); socket >= 0) {
      Hand(socket, Admit(socket));
    } else if (errno == EMFILE || errno == ENFILE) {
      RefuseForLackOfDescriptors();
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
      spdlog::error("cannot accept on {}: {}", path_, strerrordesc_np(errno));
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
}

int Listener::AcceptOne() const {
  return accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
}

// Left in the queue, the connection would keep its VM waiting.
void Listener::RefuseForLackOfDescriptors() {
  spare_ = {};
  if (const int socket = AcceptOne(); socket >= 0) {
    Hand(socket, OutOfDescriptors());
  } else {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));  // another thread took it first
  }
  spare_ = Descriptor::CopyOf(socket_.get());
}

void Listener::Hand(int socket, const Status& refusal) {
  if (!refusal.ok()) {
    const ucred peer = PeerOf(socket).value_or(ucred{});
    refusals_.CountAndRecord(refusal, {.pid = peer.pid, .uid = peer.uid});
  }
  handler_(socket, refusal);
}

Status Listener::Admit(int socket) {
  if (for_tenants_) GCO_RETURN_IF_ERROR(CheckTenantMayHave(socket));
  const std::optional<ucred> peer = PeerOf(socket);
  if (!peer) return Status::FromErrno("cannot tell the peer");
  // Handlers do not say when they close a socket, so the list is brought up to date when it
  // matters.
  std::erase_if(connections_, [&](const Connection& known) { return known.socket == socket; });
  const auto full = [&] {
    return std::ranges::count(connections_, peer->uid, &Connection::uid) >= connections_per_uid_;
  };
  if (full()) {
    std::erase_if(connections_,
                  [](const Connection& known) { return InodeOf(known.socket) != known.inode; });
  }
  if (full()) {
    return Status(Code::kResourceExhausted, "uid %u has reached max-connections, %u", peer->uid,
                  connections_per_uid_)
        .For(Refusal::kMaxConnections);
  }
  connections_.push_back({socket, InodeOf(socket), peer->uid});
  return {};
}

}  // namespace gcoffload::daemon
