#include "tests/support/conformance.h"

#include "kernels/cpu/loop_choice.h"
#include "tests/kernels/gpu_fixture.h"

namespace gcoffload::test {
namespace {

Subject OnCpu(const std::string& name, uint32_t workers, Loop loop = BestLoop()) {
  struct Parts {
    explicit Parts(uint32_t count) : engine(count) {}
    ~Parts() { ChooseLoop(BestLoop()); }
    CpuEngine engine;
    EngineCollector collector{engine};
  };
  return {name, 24, [=] {
            ChooseLoop(loop);
            const auto parts = std::make_shared<Parts>(workers);
            return std::shared_ptr<Collector>(parts, &parts->collector);
          }};
}

struct DeviceSubject {
  cuda::DeviceOpener open = simt::EmulatedHost(1);
  std::string tuning;
  bool hands_over = false;
};

Subject OnDevice(const std::string& name, uint64_t seeds, const DeviceSubject& subject) {
  struct Parts {
    ~Parts() {
      for (const CycleStats& stats : collector->stats) {
        EXPECT_THAT(stats.engine_reason, testing::Not(testing::HasSubstr("left the GPU")));
      }
      EXPECT_EQ(engine->status().at(0).failure, "");
      EXPECT_GT(engine->status().at(0).counts.stays, 0);
    }
    CpuEngine cpu{2};
    std::unique_ptr<routing::RoutedEngine> engine;
    std::unique_ptr<EngineCollector> collector;
  };
  return {name, seeds, [=] {
            auto parts = std::make_unique<Parts>();
            std::unique_ptr<routing::Router> router = std::make_unique<routing::GpuRouter>();
            if (subject.hands_over) {
              using routing::Route;
              router = std::make_unique<ScriptedRouter>(
                  std::vector{Route::kGpuThenCpu, Route::kCpuThenGpu, Route::kCpu,
                              Route::kCpuThenGpu, Route::kGpuThenCpu});
            }
            parts->engine =
                StartEngine(parts->cpu, std::move(router), Tuned(subject.tuning), subject.open);
            parts->collector = std::make_unique<EngineCollector>(*parts->engine);
            Collector* const collector = parts->collector.get();
            return std::shared_ptr<Collector>(std::shared_ptr<Parts>(std::move(parts)), collector);
          }};
}

std::vector<Subject> Subjects() {
  std::vector<Subject> subjects = {
      OnCpu("Cpu1", 1),
      OnCpu("Cpu2", 2),
      OnCpu("Cpu8", 8),
      OnCpu("CpuScalar", 2, Loop::kScalar),
      OnDevice("EmulatedCuda", 12, {}),
      OnDevice("EmulatedGeneralKernel", 6, {.tuning = "fast_kernel=0,items_in_fetch=4096"}),
      OnDevice("Auto", 12, {.tuning = kHandOverAtOnce, .hands_over = true})};
  if (BestLoop() > Loop::kAvx2) subjects.push_back(OnCpu("CpuAvx2", 2, Loop::kAvx2));
  if (std::getenv("GCOFFLOAD_TEST_GPU") != nullptr) {
    subjects.push_back(OnDevice("Gpu", 12, {cuda::OpenGpu}));
    subjects.push_back(OnDevice("GpuGeneralKernel", 6, {cuda::OpenGpu, "fast_kernel=0"}));
    subjects.push_back(OnDevice("GpuAuto", 12, {cuda::OpenGpu, kHandOverAtOnce, true}));
  }
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(Engines, Conformance, testing::ValuesIn(Subjects()), test::NameOf);

}  // namespace
}  // namespace gcoffload::test
