// Any message on segments.sock is a request or an error, and its name becomes plain text.
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "daemon/telemetry/plain_text.h"
#include "shm/format.h"
#include "shm/hand_over.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gcoffload;
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) std::abort();
  const Descriptor tenant(ends[0]);
  const Descriptor server(ends[1]);
  send(tenant.get(), data, size, 0);
  hand_over::Request request{};
  Descriptor attached;
  Status status = hand_over::ReceiveRequest(server.get(), request, attached);
  if (status.ok() && (size < sizeof request || request.magic != format::kMagic)) std::abort();
  if (status.ok()) status = hand_over::CheckVersion(request);
  if (!hand_over::SendReply(server.get(), status).ok()) std::abort();
  const std::string name =
      daemon::PlainText({request.name, strnlen(request.name, sizeof request.name)});
  if (daemon::PlainText(name) != name || name.find_first_of("\n\x1b") != std::string::npos)
    std::abort();
  return 0;
}
