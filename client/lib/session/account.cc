#include "client/lib/session/account.h"

#include <algorithm>
#include <cstdio>

namespace gcoffload::client {

Status Account::Add(const gco_account& given) {
  if (given.reason != nullptr ? !IsReasonName(given.reason) : given.own_cycles != 0) {
    return {Code::kInvalidArgument,
            "own cycles need a reason of up to %zu of a-z, 0-9 and _, the first a letter",
            kLongestReason};
  }
  if (given.own_cycles != 0) CountOwnCycles(given.reason, given.own_cycles);
  if (given.detail != nullptr) std::snprintf(detail_, sizeof detail_, "%s", given.detail);
  saved_cpu_ns_ = given.saved_cpu_ns;
  given_ = true;
  return {};
}

void Account::CountOwnCycles(const char* reason, uint64_t cycles) {
  size_t place = 0;
  while (place < std::min(used_, kMostReasons) &&
         std::string_view(reason) != entries_[place].reason) {
    ++place;
  }
  Entry& entry = entries_[place];
  if (place == used_) {
    std::snprintf(entry.reason, sizeof entry.reason, "%s",
                  place == kMostReasons ? kOtherReason : reason);
    entry.message = GCOFFLOAD__V1__FALLBACK_COUNT__INIT;
    entry.message.reason = entry.reason;
    listed_[used_++] = &entry.message;
  }
  entry.message.cycles += cycles;
}

std::span<Gcoffload__V1__FallbackCount*> Account::Untold() { return {listed_.data(), used_}; }

}  // namespace gcoffload::client
