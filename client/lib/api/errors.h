// The edge of the C API: results on the way out, size-prefixed structs on the way in.
#pragma once

#include <gcoffload.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>

#include "shm/address.h"
#include "shm/status.h"

namespace gcoffload::client {

// Keeps a failure's message for gco_last_error. kUnavailable is GCO_NOT_OFFLOADED.
gco_status Result(const Status& status);
gco_status Result(gco_status code, const char* message);

inline VmAddress AddressOf(const void* pointer) {
  return VmAddress{reinterpret_cast<uintptr_t>(pointer)};
}

inline Status NotNull(const char* function, std::initializer_list<const void*> arguments) {
  if (std::ranges::find(arguments, nullptr) == arguments.end()) return {};
  return {Code::kInvalidArgument, "%s was given NULL", function};
}

Status CheckKnownFlags(uint32_t flags, uint32_t known);
Status CheckStructSize(const char* name, const void* given, size_t known_size);

// A newer caller's struct is accepted as long as all that this library does not know is zero.
template <typename Struct>
Status ReadStruct(const char* name, const Struct* given, Struct& copy) {
  GCO_RETURN_IF_ERROR(CheckStructSize(name, given, sizeof copy));
  copy = *given;
  return {};
}

template <typename Struct>
Status WriteStruct(const char* name, Struct value, Struct* given) {
  if (given == nullptr || given->struct_size < sizeof value) {
    return CheckStructSize(name, given, sizeof value);
  }
  value.struct_size = given->struct_size;
  std::memset(given, 0, value.struct_size);
  std::memcpy(given, &value, sizeof value);
  return {};
}

}  // namespace gcoffload::client

// In a function of the C API.
#define GCO_TRY(expression)                                          \
  do {                                                               \
    if (::gcoffload::Status failure = (expression); !failure.ok()) { \
      return ::gcoffload::client::Result(failure);                   \
    }                                                                \
  } while (false)
