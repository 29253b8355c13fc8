// One run of a program with the agents preloaded, for `exec` and `compare`.
#pragma once

#include <sys/resource.h>

#include <array>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "client/bindings/common/counters.h"

namespace gcoffload::cli {

inline constexpr int kExitCannotRun = 126;
inline constexpr int kExitNotFound = 127;

struct RunResult;

struct RunRequest {
  std::vector<std::string> command;
  std::string socket_dir;
  std::vector<const char*> switches;  // variables to set to 1
  std::array<int, 3> streams{0, 1, 2};
  // Called about once a second with the counts so far.
  std::function<void(const RunResult&)> while_running;
  // Replaces running the program to its end, and so `while_running` and the passing on of signals.
  // It calls `become_program` in a child, fills in `usage`, and returns a wait status.
  std::function<int(const std::function<void()>& become_program, rusage& usage)> supervise;
};

struct RunResult {
  int wait_status = 0;
  binding::Counters counters{};
  bool concurrent = false;  // whether that was asked for
  double wall_ms = 0;
  double cpu_ms = 0;  // with the children that it waited for
  // All that the daemon used meanwhile. None if it is absent, or in another PID namespace.
  std::optional<double> daemon_cpu_ms;
  int64_t peak_resident_bytes = 0;
  bool had_agents = false;
  std::string counters_path;       // any process that it left behind has this in its environment
  std::vector<std::string> notes;  // for people

  // What `exec --report` writes.
  nlohmann::ordered_json Report(bool verifying) const;
};

// Passes on the signals that this process gets meanwhile, and leaves them blocked.
RunResult RunWithAgents(const RunRequest& request);
// The same, with nothing preloaded and so nothing counted.
RunResult RunNatively(const std::vector<std::string>& command);

// "26 collections, 21 offloaded; the rest: 5 small_heap", or why there were none to count.
std::string Summary(const std::string& program, const RunResult& result, bool verifying);

}  // namespace gcoffload::cli
