#include "client/cli/compare_server.h"

#include <sys/prctl.h>
#include <sys/time.h>

#include <csignal>
#include <thread>

#include "client/cli/compare_capture.h"
#include "shm/deadline.h"

namespace gcoffload::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kBetweenLooks = 20ms;
constexpr auto kBetweenLoadAttempts = 250ms;
constexpr auto kBeforeSigkill = 5s;

// The terminal's signals do not reach other process groups, so this process has to end them.
class Interruptions {
 public:
  Interruptions() {
    sigemptyset(&awaited_);
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
      struct sigaction action {};
      sigaction(number, nullptr, &action);
      if (action.sa_handler != SIG_IGN) sigaddset(&awaited_, number);
    }
    sigprocmask(SIG_BLOCK, &awaited_, nullptr);
  }
  Interruptions(const Interruptions&) = delete;
  Interruptions& operator=(const Interruptions&) = delete;
  ~Interruptions() { Unblock(); }

  void Unblock() const { sigprocmask(SIG_UNBLOCK, &awaited_, nullptr); }

  void SleepOrThrow() const {
    constexpr timespec kLimit{0, std::chrono::nanoseconds(kBetweenLooks).count()};
    const int number = sigtimedwait(&awaited_, nullptr, &kLimit);
    if (number > 0) throw std::runtime_error("interrupted by signal " + std::to_string(number));
  }

 private:
  sigset_t awaited_{};
};

// A child and what it starts: a server is often the child of a script, which passes on no signal.
class ProcessGroup {
 public:
  ProcessGroup(const Interruptions& interruptions, const std::function<void()>& become) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);  // or an orphan's CPU time would be lost
    signal(SIGCHLD, SIG_DFL);
    leader_ = fork();
    if (leader_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
    setpgid(leader_, 0);  // on both sides, as either may run first
    if (leader_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    interruptions.Unblock();
    become();
    _exit(127);
  }
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup() { End(); }

  // The leader's wait status, once it has failed or none of the group is left.
  std::optional<int> Outcome() {
    Reap();
    return is_empty_ || leader_status_ != 0 ? std::optional(leader_status_) : std::nullopt;
  }

  void End() {
    if (!EndWith(SIGTERM)) EndWith(SIGKILL);
  }

  const rusage& usage() const { return usage_; }

 private:
  bool EndWith(int signal) {
    Reap();
    if (!is_empty_) kill(-leader_, signal);
    for (const Deadline limit = Clock::now() + kBeforeSigkill;
         !is_empty_ && Clock::now() < limit;) {
      std::this_thread::sleep_for(kBetweenLooks);
      Reap();
    }
    return is_empty_;
  }

  void Reap() {
    while (!is_empty_) {
      int status = 0;
      rusage used{};
      const pid_t ended = wait4(-leader_, &status, WNOHANG, &used);
      is_empty_ = ended < 0;
      if (ended <= 0) return;
      if (ended == leader_) leader_status_ = status;
      timeradd(&usage_.ru_utime, &used.ru_utime, &usage_.ru_utime);
      timeradd(&usage_.ru_stime, &used.ru_stime, &usage_.ru_stime);
      usage_.ru_maxrss = std::max(usage_.ru_maxrss, used.ru_maxrss);
    }
  }

  pid_t leader_;
  int leader_status_ = 0;
  bool is_empty_ = false;
  rusage usage_{};
};

// Nothing says when a server is ready, so a load that fails early on is started again.
class Load {
 public:
  Load(const Interruptions& interruptions, std::string command, Deadline last_attempt)
      : interruptions_(interruptions), command_(std::move(command)), last_attempt_(last_attempt) {}

  void KeepGoing() {
    if (!attempt_) {
      if (!command_.empty() && Clock::now() >= next_attempt_) Start();
      return;
    }
    const int status = attempt_->Outcome().value_or(0);
    if (status == 0) return;
    next_attempt_ = Clock::now() + kBetweenLoadAttempts;
    if (next_attempt_ > last_attempt_) {
      throw std::runtime_error("the load " + HowItEnded(status, *output_));
    }
    attempt_.reset();
  }

 private:
  void Start() {
    const int output = output_.emplace().descriptor();
    attempt_.emplace(interruptions_, [&] {
      dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
      dup2(output, STDOUT_FILENO);
      dup2(output, STDERR_FILENO);
      execl("/bin/sh", "sh", "-c", command_.c_str(), nullptr);
    });
  }

  const Interruptions& interruptions_;
  const std::string command_;
  const Deadline last_attempt_;
  Deadline next_attempt_;
  std::optional<Capture> output_;
  std::optional<ProcessGroup> attempt_;
};

}  // namespace

std::optional<int> RunServerFor(std::chrono::seconds duration, const std::string& load,
                                const std::function<void()>& become_server, rusage& usage) {
  const Interruptions interruptions;
  const Deadline start = Clock::now();
  ProcessGroup server(interruptions, become_server);
  std::optional<int> early_end;
  for (Load clients(interruptions, load, start + Clock::duration(duration) / 2);
       !early_end && Clock::now() < start + duration; early_end = server.Outcome()) {
    clients.KeepGoing();
    interruptions.SleepOrThrow();
  }
  server.End();
  usage = server.usage();
  return early_end;
}

}  // namespace gcoffload::cli
