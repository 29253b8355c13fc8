#include "shm/hand_over.h"

#include <sys/socket.h>

#include <cstdio>
#include <cstring>

#include "shm/format.h"
#include "shm/sockets.h"

namespace gcoffload::hand_over {
namespace {

struct Control {
  alignas(cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
};

Status CheckSameRelease(Release library, Release daemon) {
  if (library == daemon) return {};
  return {
      Code::kUnimplemented,
      "the VM's library is gcoffload %d.%d.%d and the daemon is %d.%d.%d; they must be the same",
      library.major,
      library.minor,
      library.patch,
      daemon.major,
      daemon.minor,
      daemon.patch};
}

template <typename Message>
Status Send(int socket, Message message, int descriptor) {
  message.magic = format::kMagic;
  iovec data{&message, sizeof message};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  Control control{};
  if (descriptor >= 0) {
    header.msg_control = &control;
    header.msg_controllen = sizeof control;
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(sizeof descriptor);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  }
  if (TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT)) < 0) {
    return {Code::kUnavailable, "cannot send on %s: %s", kSegmentsSocket, strerrordesc_np(errno)};
  }
  return {};
}

template <typename Message>
Status Receive(int socket, Message& message, Descriptor& attached) {
  iovec data{&message, sizeof message};
  Control control{};
  // With room for exactly one descriptor, the kernel closes any others.
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = &control,
                .msg_controllen = CMSG_LEN(sizeof(int))};
  const ssize_t size =
      TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT));
  const cmsghdr* rights = size >= 0 ? CMSG_FIRSTHDR(&header) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    attached = Descriptor(descriptor);
  }
  if (size <= 0) return {Code::kUnavailable, "the connection on %s has ended", kSegmentsSocket};
  if (static_cast<size_t>(size) < sizeof message || message.magic != format::kMagic) {
    return {Code::kInvalidArgument, "a message of %zd bytes on %s is not gcoffload's", size,
            kSegmentsSocket};
  }
  if ((header.msg_flags & MSG_CTRUNC) != 0) {
    return attached ? Status(Code::kInvalidArgument, "a message carried more than one descriptor")
                    : Status(Code::kResourceExhausted, "the receiver is short of file descriptors");
  }
  return {};
}

}  // namespace

Status ReceiveRequest(int socket, Request& request, Descriptor& attached) {
  return Receive(socket, request, attached);
}

Status SendReply(int socket, const Status& outcome, const Token& token) {
  Reply reply{.code = outcome.code(), .release = kRelease, .token = token};
  std::snprintf(reply.message, sizeof reply.message, "%s", outcome.message());
  return Send(socket, reply, -1);
}

Status CheckVersion(const Request& hello) {
  GCO_RETURN_IF_ERROR(CheckSameRelease(hello.release, kRelease));
  if (hello.format_version == format::kVersion) return {};
  return {Code::kUnimplemented, "the client writes format version %u, the daemon reads %u",
          hello.format_version, format::kVersion};
}

Status Client::Connect(const char* socket_dir, const char* name, Deadline deadline) {
  GCO_RETURN_IF_ERROR(ConnectSocket(socket_dir, kSegmentsSocket, SOCK_SEQPACKET, socket_));
  Request hello{
      .operation = Operation::kHello, .release = kRelease, .format_version = format::kVersion};
  std::snprintf(hello.name, sizeof hello.name, "%s", name);
  return Call(hello, -1, deadline);
}

Status Client::Attach(uint32_t segment, Role role, int descriptor, Deadline deadline) {
  return Call({.operation = Operation::kAttach, .segment = segment, .role = role}, descriptor,
              deadline);
}

Status Client::Detach(uint32_t segment, Deadline deadline) {
  return Call({.operation = Operation::kDetach, .segment = segment}, -1, deadline);
}

bool Client::Alive() const {
  // The daemon never speaks first, so anything to read is the end of the connection.
  return socket_.Intact() && !WaitUntilReady(socket_.get(), POLLIN, Clock::now());
}

Status Client::Call(Request request, int descriptor, Deadline deadline) {
  // A daemon that refuses a connection says why and hangs up, so a failed send may have a reply.
  const Status sent = Send(socket_.get(), request, descriptor);
  if (!WaitUntilReady(socket_.get(), POLLIN, sent.ok() ? deadline : Clock::now())) {
    return sent.ok() ? Status(Code::kDeadlineExceeded, "the daemon did not answer on %s in time",
                              kSegmentsSocket)
                     : sent;
  }
  Reply reply{};
  Descriptor unexpected;
  GCO_RETURN_IF_ERROR(Receive(socket_.get(), reply, unexpected));
  GCO_RETURN_IF_ERROR(CheckSameRelease(kRelease, reply.release));
  if (reply.code != Code::kOk) {
    return {reply.code, "%.*s", static_cast<int>(sizeof reply.message), reply.message};
  }
  if (request.operation == Operation::kHello) token_ = reply.token;
  return {};
}

}  // namespace gcoffload::hand_over
