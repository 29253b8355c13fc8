#include "client/lib/session/grpc_connection.h"

#include <endian.h>
#include <sys/socket.h>

#include <charconv>
#include <string_view>

#include "shm/sockets.h"

namespace gcoffload::client {
namespace {

constexpr size_t kArenaSize = 64 << 20;  // address space; a call uses some tens of KiB
constexpr size_t kLargestResponse = 256 << 10;
constexpr size_t kSizePrefix = alignof(std::max_align_t);
constexpr size_t kMessagePrefix = 5;  // a compression flag and a big-endian length

GrpcConnection& Self(void* user) { return *static_cast<GrpcConnection*>(user); }

size_t& SizeOf(void* block) {
  return *reinterpret_cast<size_t*>(static_cast<std::byte*>(block) - kSizePrefix);
}

nghttp2_nv Header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

Status Broken(const char* why) {
  return {Code::kUnavailable, "the connection on %s broke: %s", kCollectorSocket, why};
}

}  // namespace

void* GrpcConnection::Allocate(size_t size) {
  void* const block = static_cast<std::byte*>(pool_->allocate(size + kSizePrefix)) + kSizePrefix;
  SizeOf(block) = size;
  return block;
}

void* GrpcConnection::Reallocate(void* block, size_t size) {
  void* const moved = Allocate(size);
  if (block != nullptr) std::memcpy(moved, block, std::min(size, SizeOf(block)));
  Free(block);
  return moved;
}

void GrpcConnection::Free(void* block) {
  if (block != nullptr) pool_->deallocate(&SizeOf(block), SizeOf(block) + kSizePrefix);
}

Status GrpcConnection::Connect(const char* socket_dir) {
  GCO_RETURN_IF_ERROR(ConnectSocket(socket_dir, kCollectorSocket, SOCK_STREAM, socket_));
  arena_ = Pages::Map(kArenaSize);
  if (!arena_) return OutOfMemory("a connection");
  madvise(arena_.get(), kArenaSize, MADV_NOHUGEPAGE);
  arena_resource_.emplace(arena_.get(), kArenaSize, std::pmr::null_memory_resource());
  pool_.emplace(std::pmr::pool_options{16, 64 << 10}, &*arena_resource_);

  nghttp2_mem memory{
      this, [](size_t size, void* user) { return Self(user).Allocate(size); },
      [](void* block, void* user) { Self(user).Free(block); },
      [](size_t count, size_t size, void* user) {
        return std::memset(Self(user).Allocate(count * size), 0, count * size);
      },
      [](void* block, size_t size, void* user) { return Self(user).Reallocate(block, size); }};

  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_option* options = nullptr;
  if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_session_callbacks_set_on_header_callback(
        callbacks, [](nghttp2_session*, const nghttp2_frame*, const uint8_t* name, size_t name_size,
                      const uint8_t* value, size_t value_size, uint8_t, void* user) {
          Self(user).OnHeader({reinterpret_cast<const char*>(name), name_size},
                              {reinterpret_cast<const char*>(value), value_size});
          return 0;
        });
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
        callbacks,
        [](nghttp2_session*, uint8_t, int32_t, const uint8_t* data, size_t size, void* user) {
          PageVector<uint8_t>& received = Self(user).received_;
          const bool kept = received.size() < kLargestResponse && received.Append({data, size});
          return kept ? 0 : int{NGHTTP2_ERR_CALLBACK_FAILURE};
        });
    nghttp2_session_callbacks_set_on_stream_close_callback(
        callbacks, [](nghttp2_session*, int32_t, uint32_t, void* user) {
          Self(user).in_call_ = false;
          return 0;
        });
    nghttp2_session_client_new3(&session_, callbacks, this, options, &memory);
  }
  nghttp2_option_del(options);
  nghttp2_session_callbacks_del(callbacks);
  if (session_ == nullptr) return OutOfMemory("a connection");
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, nullptr, 0);
  return Send();  // the server drops a connection that stays silent
}

void GrpcConnection::OnHeader(std::string_view name, std::string_view value) {
  if (name == "grpc-status") {
    auto code = static_cast<uint32_t>(Code::kInternal);
    std::from_chars(value.begin(), value.end(), code);
    status_code_ = static_cast<Code>(code);
  } else if (name == "grpc-message") {
    size_t length = 0;
    for (size_t i = 0; i < value.size() && length + 1 < sizeof status_message_; ++i) {
      auto byte = static_cast<uint8_t>(value[i]);
      if (byte == '%' && i + 2 < value.size()) {
        std::from_chars(&value[i + 1], &value[i + 1] + 2, byte, 16);
        i += 2;
      }
      status_message_[length++] = static_cast<char>(byte);
    }
    status_message_[length] = '\0';
  }
}

Status GrpcConnection::Submit(const char* path, const ProtobufCMessage& request) {
  const size_t size = protobuf_c_message_get_packed_size(&request);
  if (!request_.Resize(kMessagePrefix + size)) return OutOfMemory("a request");
  const uint32_t length = htobe32(static_cast<uint32_t>(size));
  std::memcpy(&request_[1], &length, sizeof length);
  protobuf_c_message_pack(&request, request_.data() + kMessagePrefix);
  request_sent_ = 0;

  const nghttp2_nv headers[] = {
      Header(":method", "POST"), Header(":scheme", "http"),
      Header(":path", path),     Header(":authority", "localhost"),
      Header("te", "trailers"),  Header("content-type", "application/grpc")};
  const nghttp2_data_provider body{
      .read_callback = [](nghttp2_session*, int32_t, uint8_t* buffer, size_t room, uint32_t* flags,
                          nghttp2_data_source*, void* user) -> ssize_t {
        GrpcConnection& self = Self(user);
        const size_t count = std::min(room, self.request_.size() - self.request_sent_);
        std::memcpy(buffer, self.request_.data() + self.request_sent_, count);
        self.request_sent_ += count;
        if (self.request_sent_ == self.request_.size()) *flags |= NGHTTP2_DATA_FLAG_EOF;
        return static_cast<ssize_t>(count);
      }};
  const int32_t stream =
      nghttp2_submit_request(session_, nullptr, headers, std::size(headers), &body, nullptr);
  in_call_ = true;
  return stream < 0 ? Broken(nghttp2_strerror(stream)) : Status();
}

// All frames go in one write, since each would wake the daemon.
Status GrpcConnection::Send() {
  const uint8_t* frame = nullptr;
  while (const ssize_t size = nghttp2_session_mem_send(session_, &frame)) {
    if (size < 0) return Broken(nghttp2_strerror(static_cast<int>(size)));
    if (!unsent_.Append({frame, static_cast<size_t>(size)})) return OutOfMemory("a request");
  }
  if (unsent_.empty()) return {};
  const ssize_t sent = send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent < 0)
    return errno == EAGAIN || errno == EINTR ? Status() : Broken(strerrordesc_np(errno));
  unsent_.SetSize(std::copy(unsent_.begin() + sent, unsent_.end(), unsent_.begin()) -
                  unsent_.begin());
  return {};
}

Status GrpcConnection::Receive() {
  uint8_t bytes[2048];
  const ssize_t size = recv(socket_.get(), bytes, sizeof bytes, 0);
  if (size == 0) return Broken("the daemon closed it");
  if (size < 0)
    return errno == EAGAIN || errno == EINTR ? Status() : Broken(strerrordesc_np(errno));
  const ssize_t used = nghttp2_session_mem_recv(session_, bytes, static_cast<size_t>(size));
  return used < 0 ? Broken(nghttp2_strerror(static_cast<int>(used))) : Status();
}

ProtobufCAllocator GrpcConnection::Allocator() {
  return {[](void* user, size_t size) { return Self(user).Allocate(size); },
          [](void* user, void* block) { Self(user).Free(block); }, this};
}

Status GrpcConnection::CheckSocket() const {
  return socket_.Intact() ? Status() : Broken("the program closed its descriptor");
}

void GrpcConnection::Start(const char* path, const ProtobufCMessage& request) {
  ProtobufCAllocator allocator = Allocator();
  protobuf_c_message_free_unpacked(std::exchange(response_, nullptr), &allocator);
  received_.Clear();
  status_code_.reset();
  status_message_[0] = '\0';
  failure_ = CheckSocket();
  if (failure_.ok()) failure_ = Submit(path, request);
  if (failure_.ok()) failure_ = Send();
}

bool GrpcConnection::AwaitsAnswer() {
  if (failure_.ok()) failure_ = CheckSocket();
  while (failure_.ok() && in_call_) {
    failure_ = Send();
    if (!failure_.ok()) break;
    if (!WaitUntilReady(socket_.get(), POLLIN, Clock::now())) return true;
    failure_ = Receive();
  }
  return false;
}

Status GrpcConnection::Finish(const ProtobufCMessageDescriptor& response_type, Patience& patience,
                              const ProtobufCMessage*& response) {
  GCO_RETURN_IF_ERROR(failure_);
  while (in_call_) {
    GCO_RETURN_IF_ERROR(Send());
    const std::optional<Deadline> check = patience.NextCheck();
    // Past its time, an answer that is already there still counts: this process may have been held.
    const auto events = static_cast<short>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT);
    if (WaitUntilReady(socket_.get(), events, check.value_or(Clock::now()))) {
      GCO_RETURN_IF_ERROR(Receive());
    }
    if (in_call_ && !check) return {Code::kDeadlineExceeded, "the daemon did not answer in time"};
  }
  if (!status_code_) return Broken("the call ended without a status");
  if (*status_code_ != Code::kOk) return {*status_code_, "%s", status_message_};
  if (received_.size() >= kMessagePrefix && received_[0] == 0) {
    ProtobufCAllocator allocator = Allocator();
    response_ =
        protobuf_c_message_unpack(&response_type, &allocator, received_.size() - kMessagePrefix,
                                  received_.data() + kMessagePrefix);
  }
  response = response_;
  if (response == nullptr) return {Code::kInternal, "the daemon's response is malformed"};
  return {};
}

}  // namespace gcoffload::client
