// Prometheus metrics. Every label has a bounded number of values.
#pragma once

#include <memory>
#include <string>

#include "gcoffload/v1/admin.pb.h"

namespace gcoffload::daemon {

// Thread-safe.
class Metrics {
 public:
  // Unless they are `wanted`, counting does nothing and Scrape must not be called.
  explicit Metrics(bool wanted);
  ~Metrics();

  void CountCycle(const v1::CycleRecord& record);
  void CountFallbacks(const std::string& reason, uint64_t cycles);

  // What has been counted and what `status` holds, in Prometheus's text format.
  std::string Scrape(const v1::DaemonStatus& status) const;

 private:
  struct Families;
  const std::unique_ptr<Families> families_;
};

}  // namespace gcoffload::daemon
