// One run of a program that never exits by itself, for `compare --duration`.
#pragma once

#include <sys/resource.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>

namespace gcoffload::cli {

// Calls `become_server` in a child, and runs the shell command `load` beside it unless that is
// empty. After `duration` it ends both with all their children, and puts what the server's used in
// `usage`. Returns the server's wait status if it ended before then. Throws if the load fails, or a
// signal interrupts; the processes are ended then too.
std::optional<int> RunServerFor(std::chrono::seconds duration, const std::string& load,
                                const std::function<void()>& become_server, rusage& usage);

}  // namespace gcoffload::cli
