// A program under `gcoffload exec` that collects when it is told to.
//
// In each turn the program writes to a twentieth of its heap, and prints a line with the
// nanoseconds and the page faults that this took. Then it collects for a byte of input, or ends.
#pragma once

#include <nlohmann/json.hpp>

#include "shm/descriptor.h"
#include "tests/support/process.h"

namespace gcoffload::test {

// The daemon's figures are sums, as one collection can be several cycles.
struct Turn {
  std::vector<nlohmann::json> cycles;  // as `gcoffload history` has them
  double mark_ms = 0;
  double daemon_cpu_ms = 0;
  uint64_t uploaded_bytes = 0;
  uint64_t heap_bytes = 0;
  uint64_t objects = 0;
  uint64_t gpu_objects = 0;
  // The writes that followed.
  double write_ms = 0;
  uint64_t write_faults = 0;
};

// Throws if the program ends early, or a cycle fails.
class LiveRuntime {
 public:
  // Returns once the program has built its heap.
  LiveRuntime(std::string cli, DaemonProcess& daemon, const std::vector<std::string>& command,
              bool verify);

  Turn Collect();
  // What `gcoffload COMMAND --json` says of the daemon.
  nlohmann::json Ask(std::vector<std::string> command) const;
  // Ends the program, and returns the report of `exec`.
  nlohmann::json Finish();

 private:
  std::string AwaitLine();
  double DaemonCpuMs() const;
  std::vector<nlohmann::json> TakeCycles();

  const std::string cli_;
  DaemonProcess& daemon_;
  const TempDir files_;
  Descriptor input_;
  std::optional<Process> process_;
  size_t read_ = 0;  // of the program's output
  uint64_t last_cycle_ = 0;
};

}  // namespace gcoffload::test
