// Checks that hold for the programs of any binding.
#pragma once

#include <sys/stat.h>

#include <map>
#include <regex>
#include <set>
#include <sstream>

#include "tests/client/bindings/common/exec_fixture.h"

namespace gcoffload::test {

inline void AddSystemdSet(const std::string& name, std::set<std::string>& calls) {
  std::istringstream lines(RunProgram({"systemd-analyze", "syscall-filter", name}).out);
  for (std::string line; std::getline(lines, line);) {
    const size_t start = line.find_first_not_of(' ');
    if (start == 0 || start == std::string::npos) continue;
    line[start] == '@' ? AddSystemdSet(line.substr(start), calls)
                       : void(calls.insert(line.substr(start)));
  }
}

// Numbers by name, of the calls that `command` makes when `run` starts it.
template <typename Run>
std::map<std::string, std::string> SystemCallsOf(const Command& command, Run run) {
  const TempDir folder;
  const std::string log = folder.path() / "log";
  run(Command{"strace", "-fnqq", "--raw=all", "-o", log} + command);
  std::map<std::string, std::string> calls;
  std::istringstream lines(ReadFile(log));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream rest(line.substr(line.find('[') + 1));
    std::string number;
    std::string name;
    std::getline(rest >> std::ws, number, ']');
    std::getline(rest >> std::ws, name, '(');
    if (!name.empty() && std::islower(name[0]) != 0) calls[name] = number;
  }
  return calls;
}

// Each call that only the binding makes is one that services may make, and the program survives an
// inherited filter that kills for it.
inline void ExpectNoCallToKill(const Command& command, const Command& environment) {
  const auto native = SystemCallsOf(command, [](const Command& traced) { RunProgram(traced); });
  auto ours = SystemCallsOf(command, [&](const Command& traced) {
    Running run(traced, environment, false);
    EXPECT_EQ(run.process->Wait().status, 0);
    EXPECT_GT(run.report()["offloaded"], 0) << run.report();
  });
  std::erase_if(ours, [&](const auto& call) { return native.contains(call.first); });
  EXPECT_TRUE(ours.contains("memfd_create"));
  std::set<std::string> usual;
  AddSystemdSet("@system-service", usual);
  const std::string output = RunProgram(command).out;
  for (const auto& [name, number] : ours) {
    EXPECT_TRUE(usual.contains(name)) << name;
    const Command filtered = Command{TestProgram("forbid"), number} + command;
    const Outcome outcome = Running(filtered, environment, false).process->Wait();
    // The runtime makes some calls only now and then, such as sched_yield and clock_nanosleep.
    bool dies_natively = false;
    for (int tries = 0; tries < 20 && outcome.status != 0 && !dies_natively; ++tries) {
      dies_natively = RunProgram(filtered).status != 0;
    }
    if (dies_natively) continue;
    EXPECT_EQ(outcome.status, 0) << name;
    EXPECT_EQ(outcome.out, output) << name;
  }
}

inline bool DumpsCoreInPlace() {
  return ReadFile("/proc/sys/kernel/core_pattern").starts_with("core") &&
         RunProgram({"sh", "-c", "ulimit -c unlimited"}).status == 0;
}

inline void ExpectCoreOfNativeSize(const Command& crashing, const Command& environment) {
  const auto bytes_dumped = [&](auto run) {
    const TempDir folder;
    run(Command{"sh", "-c", "cd \"$0\" && ulimit -c unlimited && exec \"$@\"", folder.path()} +
        crashing);
    int64_t bytes = 0;
    for (const auto& file : std::filesystem::directory_iterator(folder.path())) {
      struct stat status {};
      if (stat(file.path().c_str(), &status) == 0) bytes += status.st_blocks * 512;
    }
    return bytes;
  };
  int status = 0;
  const int64_t native = bytes_dumped([&](const Command& all) { status = RunProgram(all).status; });
  const int64_t shared = bytes_dumped([&](const Command& all) {
    EXPECT_EQ(Running(all, environment, false).process->Wait().status, status);
  });
  EXPECT_GT(native, 8 << 20);
  EXPECT_GT(shared, native * 9 / 10);
  EXPECT_LT(shared, native * 11 / 10 + (16 << 20));
}

}  // namespace gcoffload::test
