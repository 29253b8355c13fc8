// What a VM has done without the daemon, kept until one has been told. Nothing here calls malloc.
#pragma once

#include <gcoffload.h>

#include <array>
#include <span>

#include "gcoffload/v1/collector.pb-c.h"
#include "shm/reason_name.h"
#include "shm/status.h"

namespace gcoffload::client {

class Account {
 public:
  Status Add(const gco_account& given);
  void CountOwnCycles(const char* reason, uint64_t cycles);

  // The counts that no daemon has been told of, until ForgetUntold.
  std::span<Gcoffload__V1__FallbackCount*> Untold();
  void ForgetUntold() { used_ = 0; }

  // Whether the VM has ever given one, so that each new daemon is to be told.
  bool given() const { return given_; }
  const char* detail() const { return detail_; }
  int64_t saved_cpu_ns() const { return saved_cpu_ns_; }

 private:
  struct Entry {
    char reason[kLongestReason + 1];
    Gcoffload__V1__FallbackCount message;
  };

  // The last is for kOtherReason.
  std::array<Entry, kMostReasons + 1> entries_;
  std::array<Gcoffload__V1__FallbackCount*, kMostReasons + 1> listed_;
  size_t used_ = 0;
  bool given_ = false;
  char detail_[kLongestDetail + 1] = "";
  int64_t saved_cpu_ns_ = 0;
};

}  // namespace gcoffload::client
