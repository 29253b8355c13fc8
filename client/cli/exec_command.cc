#include "client/cli/exec_command.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "client/bindings/common/sandbox.h"
#include "client/bindings/common/settings.h"
#include "client/cli/daemon_choice.h"
#include "client/cli/exec_run.h"
#include "client/cli/exit_code.h"

namespace gcoffload::cli {
namespace {

[[noreturn]] void DieBy(int number) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(number);
  _exit(128 + number);
}

std::string Text(const ExecOptions& options, const RunResult& result) {
  // A note may have any bytes of a path.
  return result.Report(options.verify)
      .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void WriteReport(const ExecOptions& options, const RunResult& result) {
  if (options.report.empty()) return;
  if (!(std::ofstream(options.report) << Text(options, result) << std::endl)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + options.report);
  }
}

// In one write over the old text, so that a reader never finds the file empty. Not to a stream.
void UpdateReport(const ExecOptions& options, const RunResult& result) {
  std::error_code error;
  if (!is_regular_file(std::filesystem::symlink_status(options.report, error))) return;
  std::string text = Text(options, result) + '\n';
  const uintmax_t size = std::filesystem::file_size(options.report, error);
  if (!error && size > text.size()) text.resize(size, ' ');
  std::ofstream(options.report, std::ios::in) << text;
}

RunResult Run(const ExecOptions& options) {
  if (!SandboxAllows(binding::Need::kOffloading)) {
    RunResult result = RunNatively(options.command);
    result.notes = {"a seccomp filter forbids a system call that offloading needs"};
    return result;
  }
  std::optional<DaemonChoice> daemon;
  std::string notice;
  try {
    notice = daemon.emplace(options.socket_dir, options.private_flags, DaemonChoice::Notice::kKept)
                 .notice();
  } catch (const std::runtime_error& error) {
    if (!options.private_flags.empty()) throw;
    notice = error.what();  // the program runs without a daemon too
  }
  RunRequest request{options.command,
                     daemon ? daemon->socket_dir() : SocketDir(options.socket_dir)};
  if (options.verify) request.switches.push_back(binding::kVerifyVariable);
  if (options.concurrent) request.switches.push_back(binding::kConcurrentVariable);
  request.while_running = std::bind_front(UpdateReport, std::cref(options));
  RunResult result = RunWithAgents(request);
  if (!notice.empty()) result.notes.insert(result.notes.begin(), notice);
  return result;
}

}  // namespace

int RunExec(const ExecOptions& options) {
  WriteReport(options, {});  // fails now rather than after the program has run
  const RunResult result = Run(options);
  WriteReport(options, result);

  const int code = WEXITSTATUS(result.wait_status);
  const bool signalled = WIFSIGNALED(result.wait_status);
  const bool served = result.counters.processes != 0;
  const bool ran_to_its_end = !signalled && code != kExitNotFound && code != kExitCannotRun;
  for (const std::string& note : result.notes) std::cerr << "gcoffload: " + note + '\n';
  if (served ? options.verify || isatty(STDERR_FILENO) != 0 : ran_to_its_end && result.had_agents) {
    std::cerr << "gcoffload: " + Summary(options.command[0], result, options.verify) + '\n';
  }
  if (signalled) DieBy(WTERMSIG(result.wait_status));
  return code == 0 && result.counters.FoundFaults() ? kExitWrongMarks : code;
}

}  // namespace gcoffload::cli
