// The CPU engine with threads of its own, as the daemon runs it.
#pragma once

#include <pthread.h>

#include <thread>
#include <vector>

#include "kernels/cpu/cpu_tracer.h"
#include "kernels/cpu/gang.h"

namespace gcoffload {

class CpuEngine final : public Engine {
 public:
  static constexpr char kThreadName[] = "cpu-engine";

  // From 1 to kMaxWorkers.
  explicit CpuEngine(uint32_t workers) : gang_(workers, {}, &crowding_) {
    for (uint32_t worker = 0; worker < workers; ++worker) {
      threads_.emplace_back([this, worker] { gang_.Serve(worker); });
      pthread_setname_np(threads_.back().native_handle(), kThreadName);
    }
  }
  ~CpuEngine() override { gang_.Dismiss(); }

  std::unique_ptr<Tracer> NewTracer() override { return NewCpuTracer(); }
  std::unique_ptr<CpuTracer> NewCpuTracer() { return std::make_unique<CpuTracer>(gang_); }

  uint32_t workers() const { return gang_.workers(); }

 private:
  HostCrowding crowding_;
  Gang gang_;
  std::vector<std::jthread> threads_;
};

}  // namespace gcoffload
