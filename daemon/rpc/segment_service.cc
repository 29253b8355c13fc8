#include "daemon/rpc/segment_service.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "daemon/config/descriptor_limit.h"
#include "daemon/rpc/listener.h"
#include "daemon/telemetry/plain_text.h"

namespace gcoffload::daemon {
namespace {

using hand_over::Operation;

bool Watch(const Descriptor& poller, int descriptor) {
  epoll_event event{EPOLLIN, {.fd = descriptor}};
  return epoll_ctl(poller.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
}

Applicant Newcomer(int socket, const hand_over::Request& hello) {
  // The listener has turned away any peer that the kernel cannot name.
  const ucred peer = PeerOf(socket).value();
  return {.name = PlainText({hello.name, strnlen(hello.name, sizeof hello.name)}),
          .pid = peer.pid,
          .uid = peer.uid};
}

}  // namespace

SegmentService::SegmentService(Tenants& tenants, Refusals& refusals)
    : tenants_(tenants),
      refusals_(refusals),
      poller_(epoll_create1(EPOLL_CLOEXEC)),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  if (!Watch(poller_, stop_.get()))
    throw std::system_error(errno, std::generic_category(), "epoll");
  thread_ = std::thread(&SegmentService::Serve, this);
}

SegmentService::~SegmentService() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
  for (auto& [socket, connection] : connections_) {
    if (connection.tenant == nullptr) continue;
    connection.tenant->End({Code::kUnavailable, "the daemon is stopping"});
    tenants_.Remove(connection.tenant);
  }
}

void SegmentService::Add(int socket, const Status& refusal) {
  Descriptor owned(socket);
  if (!refusal.ok()) {
    static_cast<void>(hand_over::SendReply(socket, refusal));
    // Closing with a request unread would reset the connection, and the reply with it.
    shutdown(socket, SHUT_RD);
    hand_over::Request unread{};
    recv(socket, &unread, sizeof unread, 0);
    return;
  }
  const std::lock_guard lock(mutex_);
  if (Watch(poller_, socket)) connections_[socket].socket = std::move(owned);
}

void SegmentService::Serve() {
  for (;;) {
    epoll_event event{};
    if (epoll_wait(poller_.get(), &event, 1, -1) != 1) continue;
    if (event.data.fd == stop_.get()) return;
    const std::lock_guard lock(mutex_);
    Connection& connection = connections_.at(event.data.fd);
    if (Answer(connection)) continue;
    epoll_ctl(poller_.get(), EPOLL_CTL_DEL, event.data.fd, nullptr);
    if (connection.tenant != nullptr) tenants_.Remove(connection.tenant);
    connections_.erase(event.data.fd);
  }
}

bool SegmentService::Answer(Connection& connection) {
  hand_over::Request request{};
  Descriptor attached;
  Status status = hand_over::ReceiveRequest(connection.socket.get(), request, attached);
  if (status.code() == Code::kUnavailable) return false;
  if (status.code() == Code::kResourceExhausted) status = OutOfDescriptors();
  if (status.ok()) status = Handle(connection, request, std::move(attached));
  const Tenant* const tenant = connection.tenant.get();
  if (!status.ok()) {
    refusals_.CountAndRecord(
        status, tenant ? ApplicantFor(*tenant) : Newcomer(connection.socket.get(), request));
  }
  const hand_over::Token token = tenant ? tenant->identity().token : hand_over::Token{};
  return hand_over::SendReply(connection.socket.get(), status, token).ok() && tenant != nullptr;
}

Status SegmentService::Handle(Connection& connection, const hand_over::Request& request,
                              Descriptor attached) {
  if ((request.operation == Operation::kHello) != (connection.tenant == nullptr)) {
    return {Code::kFailedPrecondition, "a connection begins with its only hello"};
  }
  switch (request.operation) {
    case Operation::kHello: {
      GCO_RETURN_IF_ERROR(hand_over::CheckVersion(request));
      Descriptor copy = Descriptor::CopyOf(connection.socket.get());
      GCO_RETURN_IF_ERROR(CheckTenantMayHave(copy.get()));
      const Applicant peer = Newcomer(connection.socket.get(), request);
      return tenants_.Add({.name = peer.name, .pid = peer.pid, .uid = peer.uid}, std::move(copy),
                          connection.tenant);
    }
    case Operation::kAttach:
      if (attached) GCO_RETURN_IF_ERROR(CheckTenantMayHave(attached.get()));
      return connection.tenant->segments().Attach(request.segment, request.role,
                                                  std::move(attached));
    case Operation::kDetach:
      return tenants_.Detach(connection.tenant, request.segment);
  }
  return {Code::kUnimplemented, "operation %u is unknown",
          static_cast<uint32_t>(request.operation)};
}

}  // namespace gcoffload::daemon
