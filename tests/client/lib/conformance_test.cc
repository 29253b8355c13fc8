#include "tests/support/conformance.h"

#include <thread>

#include "tests/support/client_collector.h"
#include "tests/support/process.h"

namespace gcoffload::test {
namespace {

Subject Through(const std::string& name, gco_engine engine, bool in_turn = false) {
  struct Parts {
    std::optional<DaemonProcess> daemon;
    std::optional<ClientCollector> collector;
  };
  return {name, 8, [=] {
            const auto parts = std::make_shared<Parts>();
            const TempDir nobody_here;
            if (engine == GCO_ENGINE_CPU) parts->daemon.emplace();
            if (engine == GCO_ENGINE_CUDA) {
              parts->daemon.emplace(std::vector<std::string>{"--engine", "cuda"}, EmulatedDaemon());
            }
            parts->collector.emplace(
                parts->daemon ? parts->daemon->socket_dir() : nobody_here.path().string(), engine);
            parts->collector->options.run_workers =
                [](void*, uint32_t workers, void (*task)(void*, uint32_t), void* argument) {
                  std::vector<std::jthread> lent;
                  for (uint32_t worker = 0; worker < workers; ++worker)
                    // NOLINTNEXTLINE(performance-inefficient-vector-operation): a few threads
                    lent.emplace_back(task, argument, worker);
                };
            if (in_turn) {
              parts->collector->options.workers = 5;
              parts->collector->options.run_workers =
                  [](void*, uint32_t workers, void (*task)(void*, uint32_t), void* argument) {
                    while (workers-- > 0) task(argument, workers);
                  };
            }
            return std::shared_ptr<Collector>(parts, &*parts->collector);
          }};
}

INSTANTIATE_TEST_SUITE_P(Client, Conformance,
                         testing::Values(Through("Local", GCO_ENGINE_LOCAL),
                                         Through("LocalInTurn", GCO_ENGINE_LOCAL, true),
                                         Through("Daemon", GCO_ENGINE_CPU),
                                         Through("EmulatedCudaDaemon", GCO_ENGINE_CUDA)),
                         NameOf);

}  // namespace
}  // namespace gcoffload::test
