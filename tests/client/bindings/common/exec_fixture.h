// Runs real programs under `gcoffload exec`, with a daemon of the test's own.
#pragma once

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support/process.h"

namespace gcoffload::test {

using nlohmann::json;
using Command = std::vector<std::string>;

inline constexpr char kHere[] = GCOFFLOAD_SOURCE_DIR "/tests/client/bindings/libgc/";
inline constexpr char kOtherLibgc[] = GCOFFLOAD_BINARY_DIR "/other-libgc/lib";
inline constexpr char kByDefault[] = "GCOFFLOAD_ALWAYS=0";
inline constexpr char kPatient[] = "GCOFFLOAD_STALL_MS=30000";
inline constexpr char kImpatient[] = "GCOFFLOAD_STALL_MS=500";

inline Command operator+(Command first, const Command& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline std::string TestProgram(const std::string& name) {
  return GCOFFLOAD_BINARY_DIR "/tests/bin/" + name;
}

inline std::vector<Command> Runtimes() {
  const std::string here = kHere;
  return {{"guile-3.0", "--no-auto-compile", here + "workload.scm", "50000"},
          {"ecl", "--norc", "--shell", here + "workload.lisp", "50000"},
          {"env", "GC_INITIAL_HEAP_SIZE=4M", "nix-instantiate", "--store", "dummy://", "--eval",
           "--strict", "--arg", "size", "50000", here + "workload.nix"}};
}

class Running {
 public:
  // With GCOFFLOAD_ALWAYS, unless `environment` has kByDefault. A daemon that is slow on a busy
  // machine is waited for, unless it has kImpatient.
  Running(Command command, std::vector<std::string> environment, bool verify)
      : command_(command), environment_(environment), verify_(verify) {
    command.insert(command.begin(),
                   {Program("gcoffload"), "exec", "--report", files_.path() / "report", "--"});
    if (verify) command.insert(command.begin() + 2, "--verify");
    environment.insert(environment.begin(), {"GCOFFLOAD_ALWAYS=1", kPatient});
    process.emplace(command, environment);
  }

  json report() const { return json::parse(ReadFile(files_.path() / "report")); }

  // Unless this run has the default settings, another that has them is held to the same.
  json ExpectNativeOutput() {
    process->Wait();
    native = RunProgram(command_, environment_);
    EXPECT_NE(native.out, "") << native.err;
    ExpectOutput(native.out);
    if (std::ranges::count(environment_, kByDefault) == 0) {
      Running by_default(command_, environment_ + Command{kByDefault}, false);
      by_default.ExpectOutput(native.out);
      report_by_default = by_default.report();
    }
    return report();
  }

  void ExpectOutput(const std::string& expected) {
    const Outcome outcome = process->Wait();
    EXPECT_EQ(outcome.status, 0) << command_.back() << outcome.err;
    EXPECT_EQ(outcome.out, expected) << command_.back() << report();
    if (verify_) {
      EXPECT_EQ(report().at("lost_marks"), 0) << outcome.err;
    }
  }

  std::optional<Process> process;
  Outcome native{};
  json report_by_default;

 private:
  TempDir files_;
  Command command_;
  std::vector<std::string> environment_;
  bool verify_;
};

class Exec : public testing::Test {
 protected:
  Running Start(const Command& command, bool verify = false,
                std::vector<std::string> environment = {}) {
    environment.push_back(daemon_->environment());
    return {command, environment, verify};
  }

  // libgc's first collection has no object to mark.
  static void ExpectAllOffloaded(const json& report) {
    EXPECT_GT(report["offloaded"], 1) << report;
    EXPECT_EQ(report["collections"].get<int>() - report["fallbacks"].value("small_heap", 0),
              report["offloaded"])
        << report;
    EXPECT_EQ(report["verified"], report.contains("lost_marks") ? report["offloaded"] : json(0));
  }

  std::optional<DaemonProcess> daemon_{std::in_place};
};

}  // namespace gcoffload::test
