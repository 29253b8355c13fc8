#include "client/bindings/common/settings.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "client/bindings/common/tally.h"

namespace gcoffload::binding {
namespace {

// Below this a heap fits in a cache, and a round trip costs too much of its mark: see "Thresholds"
// in docs/runtimes.md.
constexpr uint32_t kMinHeapMib = 16;

uint32_t WholeNumber(const char* variable, uint32_t usual, Tally& tally) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return usual;
  char* end = nullptr;
  const uint64_t number = std::strtoull(text, &end, 10);
  if (end != text && *end == '\0' && number <= UINT32_MAX) return static_cast<uint32_t>(number);
  Line line;
  std::snprintf(line.data(), line.size(), "ignored %s, which is not a whole number under 2^32",
                variable);
  tally.Note(line.data());
  return usual;
}

}  // namespace

bool IsSet(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' && std::strcmp(value, "0") != 0;
}

Settings Settings::FromEnvironment(Tally& tally) {
  const bool always = IsSet(kAlwaysVariable);
  return {.always = always,
          .concurrent = IsSet(kConcurrentVariable),
          .disabled = IsSet(kDisableVariable),
          .verify = IsSet(kVerifyVariable),
          .min_heap_bytes =
              always ? 0 : uint64_t{WholeNumber(kMinHeapVariable, kMinHeapMib, tally)} << 20,
          .stall_ms = WholeNumber(kStallVariable, 0, tally)};
}

}  // namespace gcoffload::binding
