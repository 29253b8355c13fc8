// Unary gRPC calls that can be made inside a pause. gRPC's own client starts threads, calls malloc
// and does not survive fork(), so this one is nghttp2 and protobuf-c on memory of its own.
#pragma once

#include <nghttp2/nghttp2.h>
#include <protobuf-c/protobuf-c.h>

#include <memory_resource>
#include <optional>

#include "shm/deadline.h"
#include "shm/page_vector.h"
#include "shm/pages.h"

namespace gcoffload::client {

class GrpcConnection {
 public:
  // Decides how long a call waits.
  class Patience {
   public:
    // When to ask again, or nothing to give up.
    virtual std::optional<Deadline> NextCheck() = 0;

   protected:
    ~Patience() = default;
  };

  GrpcConnection() = default;
  GrpcConnection(const GrpcConnection&) = delete;
  GrpcConnection& operator=(const GrpcConnection&) = delete;

  // Calls malloc; nothing else here does.
  Status Connect(const char* socket_dir);

  // A call is Start, then Finish. Start does not wait, and leaves any failure for Finish to report.
  void Start(const char* path, const ProtobufCMessage& request);
  // Takes what has arrived, without waiting. Whether Finish would still have to.
  bool AwaitsAnswer();
  // `response` lasts until the next call. Giving up is kDeadlineExceeded.
  Status Finish(const ProtobufCMessageDescriptor& response_type, Patience& patience,
                const ProtobufCMessage*& response);
  int socket() const { return socket_.get(); }

  // Whether the last call's status came from the server, so that the connection is still good.
  bool answered() const { return status_code_.has_value(); }
  bool Intact() const { return socket_.Intact(); }

 private:
  void* Allocate(size_t size);
  void* Reallocate(void* block, size_t size);
  void Free(void* block);

  ProtobufCAllocator Allocator();
  Status CheckSocket() const;
  Status Submit(const char* path, const ProtobufCMessage& request);
  Status Send();
  Status Receive();
  void OnHeader(std::string_view name, std::string_view value);

  // All that nghttp2 and protobuf-c allocate is in here, so unmapping it ends them.
  Pages arena_;
  std::optional<std::pmr::monotonic_buffer_resource> arena_resource_;
  std::optional<std::pmr::unsynchronized_pool_resource> pool_;

  Descriptor socket_;
  nghttp2_session* session_ = nullptr;
  PageVector<uint8_t> request_;
  size_t request_sent_ = 0;
  PageVector<uint8_t> unsent_;
  PageVector<uint8_t> received_;
  ProtobufCMessage* response_ = nullptr;
  bool in_call_ = false;
  Status failure_;  // of the call under way
  std::optional<Code> status_code_;
  char status_message_[Status::kMessageSize] = "";
};

}  // namespace gcoffload::client
