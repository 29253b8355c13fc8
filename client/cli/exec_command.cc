#include "client/cli/exec_command.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>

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

void WriteReport(const ExecOptions& options, const RunResult& result) {
  if (options.report.empty()) return;
  if (!(std::ofstream(options.report) << result.Report(options.verify) << std::endl)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + options.report);
  }
}

RunResult Run(const ExecOptions& options) {
  const DaemonChoice daemon(options.socket_dir, options.private_flags);
  RunRequest request{options.command, daemon.socket_dir()};
  if (options.verify) request.switches.push_back(binding::kVerifyVariable);
  if (options.concurrent) request.switches.push_back(binding::kConcurrentVariable);
  return RunWithAgents(request);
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
  if (served ? options.verify || isatty(STDERR_FILENO) != 0 : ran_to_its_end) {
    std::cerr << "gcoffload: " + Summary(options.command[0], result.counters, options.verify) +
                     '\n';
  }
  if (signalled) DieBy(WTERMSIG(result.wait_status));
  return code == 0 && result.counters.lost_marks != 0 ? kExitWrongMarks : code;
}

}  // namespace gcoffload::cli
