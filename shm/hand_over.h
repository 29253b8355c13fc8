// The protocol of segments.sock, a SOCK_SEQPACKET socket that carries what gRPC cannot: file
// descriptors, and the peer's identity. Each request gets one reply. A tenant begins with kHello
// and lives as long as the connection.
//
// Both sides must be of one release. These two layouts never change, so that any two releases can
// tell each other that they differ.
#pragma once

#include <array>
#include <cstdint>

#include "shm/deadline.h"
#include "shm/descriptor.h"
#include "shm/status.h"

namespace gcoffload::hand_over {

using Token = std::array<uint8_t, 16>;

enum class Operation : uint32_t { kHello = 1, kAttach = 2, kDetach = 3 };

// Heap and tables descriptors must be read-only. A tenant has one tables and one exchange segment.
enum class Role : uint32_t { kHeap = 1, kTables = 2, kExchange = 3 };

struct Release {
  uint16_t minor;
  uint8_t patch;
  uint8_t major;

  bool operator==(const Release&) const = default;
};

inline constexpr Release kRelease{.minor = 2, .patch = 0, .major = 0};

struct Request {
  uint64_t magic;  // format::kMagic
  Operation operation;
  Release release;          // kHello: the client's
  uint32_t format_version;  // kHello
  uint32_t segment;         // kAttach, kDetach: a number of the client's choosing
  Role role;                // kAttach, which carries the descriptor
  uint32_t reserved;
  char name[64];  // kHello: for operators; any bytes, ended by a zero if shorter
};

struct Reply {
  uint64_t magic;
  Code code;
  Release release;  // the daemon's
  Token token;      // kHello
  char message[256];
};

// The daemon's side. Neither call waits. Receiving gives kUnavailable once the peer has gone,
// kResourceExhausted if there is no room for the descriptor, and kInvalidArgument for anything that
// is not a request with at most one.
Status ReceiveRequest(int socket, Request& request, Descriptor& attached);
Status SendReply(int socket, const Status& outcome, const Token& token = {});

// kUnimplemented, naming both sides' versions, unless they are the same.
Status CheckVersion(const Request& hello);

// The tenant's side. No call allocates.
class Client {
 public:
  Status Connect(const char* socket_dir, const char* name, Deadline deadline);
  Status Attach(uint32_t segment, Role role, int descriptor, Deadline deadline);
  Status Detach(uint32_t segment, Deadline deadline);

  // Whether the connection is still this process's, and the daemon has not ended it.
  bool Alive() const;

  const Token& token() const { return token_; }
  const Descriptor& socket() const { return socket_; }

 private:
  Status Call(Request request, int descriptor, Deadline deadline);

  Descriptor socket_;
  Token token_{};
};

}  // namespace gcoffload::hand_over
