// Chooses between the engines for a cycle.
#pragma once

#include <cmath>
#include <cstdint>
#include <mutex>
#include <string>

#include "kernels/cuda/tuning.h"

namespace gcoffload::routing {

// What a cycle measured. Objects that the CPU marks in a cycle meant for the GPU are narrow ones.
// A `_core_ns` is the host's CPU time, summed over threads, and any other time is the wall clock's.
struct CycleCost {
  bool meant_for_gpu = false;
  double cpu_objects = 0;
  double cpu_ns = 0;
  double cpu_core_ns = 0;
  double gpu_objects = 0;
  double gpu_ns = 0;
  double uploaded_bytes = 0;
  double staged_bytes = 0;  // of those
  double upload_ns = 0;
  double upload_core_ns = 0;
  bool pinning_unfinished = false;
};

// What is remembered of one tenant.
struct Habits {
  double objects = 0;
  double cpu_ns_per_object = 0;  // 0 until a cycle has run on the CPU alone
  double cpu_core_ns_per_object = 0;
  double gpu_ns_per_object = 0;  // 0 until one has used the GPU
  double narrow_ns = 0;
  double narrow_core_ns = 0;
  double narrow_objects = 0;
  uint32_t cpu_cycles = 0;      // in a row
  uint32_t minor_cycles = 0;    // in a row
  uint32_t staged_uploads = 0;  // in a row
};

// What a cycle asks for.
struct Demand {
  uint64_t upload_bytes = 0;  // what each cycle would send once the heap is resident
  bool in_background = false;
  double ns_left = INFINITY;  // for one in the background
};

struct Route {
  enum Engines {
    kCpu,
    // Starting on the CPU overlaps the upload, and a closure that never widens, as follow-ups
    // seldom do, never pays for a trip to the device.
    kCpuThenGpu,
    kGpuThenCpu
  };

  Engines engines = kCpu;
  std::string reason;
};

// Thread-safe.
class Router {
 public:
  virtual ~Router() = default;
  // Whether a tenant's first cycle may go to a GPU.
  virtual bool starts_on_gpu() const { return true; }
  virtual Route Choose(const Habits& habits, const Demand& demand) = 0;
  virtual void Learn(const CycleCost& /*cost*/, Habits& /*habits*/) {}
};

// For engine = cuda.
class GpuRouter final : public Router {
 public:
  Route Choose(const Habits& /*habits*/, const Demand& /*demand*/) override {
    return {Route::kGpuThenCpu, "the engine is set to cuda"};
  }
};

// For engine = auto: by a tenant's last cycle and the rates measured on this host. A pause goes to
// the faster engine. So does a cycle in the background, unless both would end it in time: it then
// goes to the one that takes less of the host's CPU time.
class CostRouter final : public Router {
 public:
  explicit CostRouter(const cuda::Tuning& tuning);

  bool starts_on_gpu() const override { return false; }
  Route Choose(const Habits& habits, const Demand& demand) override;
  void Learn(const CycleCost& cost, Habits& habits) override;

 private:
  // A hopeful guess, which gets the GPU tried, until the first measurement replaces it.
  struct Rate {
    void Blend(double sample);

    double ns;
    bool measured = false;
  };

  // For each byte, by one way of uploading.
  struct LinkRates {
    Rate wall;
    Rate core;
  };

  void LearnLink(const CycleCost& cost, Habits& habits);

  const cuda::Tuning tuning_;
  std::mutex mutex_;
  LinkRates pinned_;
  LinkRates staged_ = pinned_;
  bool pinning_fails_ = false;
  Rate per_gpu_object_;
};

}  // namespace gcoffload::routing
