// The routed engine on emulated devices, and tenants whose every cycle is checked.
#pragma once

#include <gmock/gmock.h>

#include <list>

#include "kernels/routing/routed_engine.h"
#include "tests/simt/emulated_device.h"
#include "tests/support/engine_collector.h"
#include "tests/support/shaped_heaps.h"

namespace gcoffload::test {

// Each engine leaves at its first chance: the CPU after one burst, the GPU after two steps.
inline constexpr char kHandOverAtOnce[] =
    "wide_entries=1,wide_growth=1,narrow_entries=1000000000,narrow_rounds=1,short_steps=2,"
    "long_steps=2,chain_rounds=1,piece_slots=32,items_in_fetch=16,staging_kib=64";

// Takes these routes in turn, whatever they cost.
class ScriptedRouter final : public routing::Router {
 public:
  explicit ScriptedRouter(std::vector<routing::Route::Engines> script)
      : script_(std::move(script)) {}

  routing::Route Choose(const routing::Habits& /*habits*/,
                        const routing::Demand& /*demand*/) override {
    return {script_[cycles_++ % script_.size()], "scripted"};
  }

 private:
  const std::vector<routing::Route::Engines> script_;
  std::atomic<size_t> cycles_ = 0;
};

// Both throw on failure.
cuda::CudaOptions Tuned(const std::string& tuning, cuda::CudaOptions options = {});
std::unique_ptr<routing::RoutedEngine> StartEngine(
    CpuEngine& cpu, std::unique_ptr<routing::Router> router, const cuda::CudaOptions& options,
    const cuda::DeviceOpener& open, const std::function<void()>& on_failure = [] {});

class GpuTest : public testing::Test {
 protected:
  static constexpr uint64_t kNodes = 1 << 17;  // two chunks

  struct Tenant {
    Tenant(Engine& engine, TestHeap source);

    // One cycle of the script's first closure. Checks the marks against the reference's.
    CycleStats Collect(const Step& prepare = {});
    // The whole script. Checks marks, lists and counts.
    void PlayScript();

    TestHeap heap;
    EngineCollector collector;
  };

  void Start(const cuda::CudaOptions& options = {}, uint32_t devices = 1);
  void UseRoutes(std::vector<routing::Route::Engines> script) {
    router_ = std::make_unique<ScriptedRouter>(std::move(script));
  }

  Tenant& Add(TestHeap heap) { return tenants_.emplace_back(*engine_, std::move(heap)); }
  // A heap of two chunks that can stay on a device, of which a small tree is live.
  Tenant& AddResident();
  std::vector<CycleStats> CollectTogether();

  simt::EmulatedDevice& device(size_t index = 0) { return *devices_.at(index); }
  cuda::CudaStatus status(size_t index = 0) const { return engine_->status().at(index); }
  // What the first device's counts gain while `work` runs.
  cuda::MarkCounts CountsOf(const std::function<void()>& work) const;
  void AwaitPins(size_t heap_chunks, size_t bitmaps = 1);

  static constexpr uint64_t kResidentLive = 4095;
  CpuEngine cpu_{2};
  std::unique_ptr<routing::Router> router_ = std::make_unique<routing::GpuRouter>();
  std::atomic<int> failures_ = 0;
  std::vector<simt::EmulatedDevice*> devices_;
  std::unique_ptr<routing::RoutedEngine> engine_;
  std::list<Tenant> tenants_;
};

}  // namespace gcoffload::test
