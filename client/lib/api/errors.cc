#include "client/lib/api/errors.h"

#include <cstdio>

namespace gcoffload::client {
namespace {

// With any other model, a thread's first access to a loaded library's variable calls malloc.
[[gnu::tls_model("initial-exec")]] thread_local char last_error[Status::kMessageSize];

// No struct will grow this far, so a larger size is an uninitialised one.
constexpr uint32_t kLargestStruct = 4096;

gco_status CodeFor(Code code) {
  switch (code) {
    case Code::kUnavailable:
      return GCO_NOT_OFFLOADED;
    case Code::kCancelled:
      return GCO_CANCELLED;
    case Code::kInvalidArgument:
      return GCO_ERROR_ARGUMENT;
    case Code::kFailedPrecondition:
      return GCO_ERROR_ORDER;
    case Code::kResourceExhausted:
      return GCO_ERROR_NO_MEMORY;
    case Code::kDataLoss:
      return GCO_ERROR_HEAP;
    default:
      return GCO_ERROR_SYSTEM;
  }
}

}  // namespace

gco_status Result(const Status& status) {
  return status.ok() ? GCO_OK : Result(CodeFor(status.code()), status.message());
}

gco_status Result(gco_status code, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return code;
}

Status CheckKnownFlags(uint32_t flags, uint32_t known) {
  if ((flags & ~known) == 0) return {};
  return {Code::kInvalidArgument, "flags %#x are unknown to gcoffload " GCOFFLOAD_VERSION,
          flags & ~known};
}

Status CheckStructSize(const char* name, const void* given, size_t known_size) {
  if (given == nullptr) return {Code::kInvalidArgument, "the %s is NULL", name};
  const uint32_t size = *static_cast<const uint32_t*>(given);
  if (size < known_size || size > kLargestStruct) {
    return {Code::kInvalidArgument, "%s.struct_size is %u; set it to the struct's sizeof", name,
            size};
  }
  const auto* bytes = static_cast<const uint8_t*>(given);
  if (std::any_of(bytes + known_size, bytes + size, [](uint8_t byte) { return byte != 0; })) {
    return {Code::kInvalidArgument, "%s sets a field unknown to gcoffload " GCOFFLOAD_VERSION,
            name};
  }
  return {};
}

}  // namespace gcoffload::client

const char* gco_last_error() { return gcoffload::client::last_error; }
const char* gco_version() { return GCOFFLOAD_VERSION; }
