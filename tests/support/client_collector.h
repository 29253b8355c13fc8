// Collects a test heap through the C API, with its spaces at the addresses that they claim.
#pragma once

#include <functional>
#include <gcoffload.hpp>
#include <optional>

#include "tests/support/collector.h"

namespace gcoffload::test {

class ClientCollector final : public Collector {
 public:
  // Release fails unless the cycle ran on `engine`, if one is named.
  ClientCollector(std::string socket_dir, std::optional<gco_engine> engine)
      : socket_dir_(std::move(socket_dir)), engine_(engine) {}

  Status Load(const TestHeap& heap) override;
  Status Prepare(const Step& step) override;
  Status Closure(const Step& step, std::vector<format::Item>& deferred) override;
  Status PostClosure(uint32_t strengths, std::vector<format::Item>& dead) override;
  Status FindSlots(const Step& step, std::vector<VmAddress>& found) override;
  std::vector<const uint64_t*> Marks() override;
  Status Release(uint64_t& marked_objects) override;
  void Unload() override;

  gco::Heap& heap() { return heap_.value(); }
  gco::Space& space(size_t index) { return spaces_.at(index); }
  // One whole cycle with the first step of the loaded heap's script.
  gco_report Collect();

  gco_heap_options options{.struct_size = sizeof options,
                           .flags = GCO_HEAP_ALWAYS_OFFLOAD | GCO_HEAP_VERIFIABLE,
                           .workers = 2,
                           .stall_ms = 20'000,
                           .budget_ms = 200'000};
  std::function<void()> before_phase = [] {};
  std::vector<gco_report> reports;

 private:
  void LoadSpace(const TestHeap::Space& source);
  void LoadTypes();
  Status GiveInput(const Step& step);
  Status AddCensus(std::vector<format::Item>& items);
  void MakeWrites(const Step& step, bool in_cycle);

  const std::string socket_dir_;
  const std::optional<gco_engine> engine_;
  const TestHeap* source_ = nullptr;
  std::optional<gco::Heap> heap_;
  std::vector<gco::Space> spaces_;
  std::vector<uint64_t> source_rows_;  // by the library's number
  bool rooted_ = false;
};

}  // namespace gcoffload::test
