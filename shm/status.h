// Errors that can be made and passed on inside a pause: no heap memory and no exceptions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "shm/refusal.h"

namespace gcoffload {

// The values are gRPC's.
enum class Code : uint32_t {
  kOk = 0,
  kCancelled = 1,
  kInvalidArgument = 3,  // a bad request or description
  kDeadlineExceeded = 4,
  kPermissionDenied = 7,
  kResourceExhausted = 8,   // a limit, or out of memory
  kFailedPrecondition = 9,  // a call out of order
  kUnimplemented = 12,      // another version, or an unknown operation
  kInternal = 13,
  kUnavailable = 14,
  kDataLoss = 15,  // the heap's bytes contradict its description
  kUnauthenticated = 16,
};

class [[nodiscard]] Status {
 public:
  static constexpr size_t kMessageSize = 252;

  Status() { message_[0] = '\0'; }
  [[gnu::format(printf, 3, 4)]] Status(Code code, const char* format, ...);

  // "<what>: <errno's text>", as kResourceExhausted if something ran out, else as kInternal.
  [[gnu::format(printf, 1, 2)]] static Status FromErrno(const char* format, ...);

  // Keeps the errno behind a failure, which tells a limit or a denial from other causes.
  Status Because(int error) && {
    cause_ = error;
    return *this;
  }

  // Says under which reason the daemon counts this, where the code alone does not.
  Status For(Refusal refusal) && {
    refusal_ = refusal;
    return *this;
  }

  bool ok() const { return code_ == Code::kOk; }
  Code code() const { return code_; }
  int cause() const { return cause_; }  // 0 if none was kept
  Refusal refusal() const { return refusal_; }
  const char* message() const { return message_; }

 private:
  Code code_ = Code::kOk;
  int cause_ = 0;
  Refusal refusal_ = Refusal::kUnnamed;
  char message_[kMessageSize];
};

}  // namespace gcoffload

#define GCO_RETURN_IF_ERROR(expression)                                            \
  do {                                                                             \
    if (::gcoffload::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)
