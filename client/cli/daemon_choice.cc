// A private daemon belongs to a keeper: a child process that starts it, waits for a socket to the
// command to close, and then cleans up. The kernel closes that socket however the command ends, so
// the command needs no signal handlers and is free to pass signals on to a program that it runs.
#include "client/cli/daemon_choice.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stdexcept>
#include <system_error>

#include "client/cli/descendants.h"
#include "client/cli/exit_code.h"
#include "shm/sockets.h"

namespace gcoffload::cli {
namespace {

constexpr int kStartLimitMs = 60'000;  // opening a GPU can take many seconds
constexpr int kStopLimitMs = 5'000;
constexpr size_t kLongestTempDir = 64;  // leaves room in a socket's address for the rest

// The keeper's first message is one of these, followed by the directory or the cause.
constexpr char kStarted = '+';
constexpr char kFailed = '-';
// Its second, if the command must not wait for it.
constexpr char kStaying = '=';
constexpr int kBetweenLooksMs = 1'000;

[[noreturn]] void ThrowErrno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string NamedDir(const std::string& flag) {
  return flag.empty() ? Environment(kSocketDirVariable) : flag;
}

bool DefaultDaemonAnswers() {
  Descriptor socket;
  return ConnectSocket(kDefaultSocketDir, kCollectorSocket, SOCK_STREAM, socket).ok();
}

// Lives in the keeper, whose exit closes the descriptors.
class KeptDaemon {
 public:
  KeptDaemon() {
    std::string parent = Environment("TMPDIR");
    if (!parent.starts_with('/') || parent.size() > kLongestTempDir) parent = "/tmp";
    dir_ = parent + "/gcoffload-XXXXXX";
    if (!mkdtemp(dir_.data())) ThrowErrno("cannot create a directory in " + parent);
  }
  KeptDaemon(const KeptDaemon&) = delete;
  KeptDaemon& operator=(const KeptDaemon&) = delete;

  ~KeptDaemon() {
    if (pid_ > 0) {
      kill(pid_, SIGTERM);
      Serve(-1, kStopLimitMs);
      kill(pid_, SIGKILL);
      waitpid(pid_, nullptr, 0);
    }
    std::error_code ignored;
    std::filesystem::remove_all(dir_, ignored);
  }

  const std::string& dir() const { return dir_; }

  void Start(std::vector<std::string> command, int lifeline) {
    const auto program =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("gcoffloadd");
    command.insert(command.begin(), {program, "--socket-dir", dir_});
    const Descriptor readiness = ListenForReadiness();
    Spawn(command);
    std::string log;
    for (std::array<char, 256> state{}; !std::string_view(state.data()).starts_with("READY=1");) {
      const Event event = Await(lifeline, readiness.get(), kStartLimitMs, log);
      if (event == Event::kOther) recv(readiness.get(), state.data(), state.size() - 1, 0);
      if (event != Event::kOther && event != Event::kLogged)
        throw std::runtime_error(LastLine(log));
    }
  }

  // Until `lifeline` closes, the daemon ends or the time is up. Reading its log keeps a full pipe
  // from blocking it. Returns whether it still runs.
  bool Serve(int lifeline, int limit_ms) const {
    for (std::string log;; log.clear()) {
      const Event event = Await(lifeline, -1, limit_ms, log);
      if (event != Event::kLogged) return event != Event::kEnded;
    }
  }

 private:
  enum class Event { kLogged, kEnded, kClosed, kOther, kTimeUp };

  // As systemd does.
  Descriptor ListenForReadiness() const {
    Descriptor listener(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_un address{};
    if (!SocketAddress(dir_.c_str(), "ready", address).ok() ||
        bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
      ThrowErrno("cannot make a socket in " + dir_);
    }
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    unsetenv("WATCHDOG_USEC");  // the command's own unit may have one
    return listener;
  }

  static std::string LastLine(std::string log) {
    while (log.ends_with('\n')) log.pop_back();
    return log.empty() ? "it gave no reason" : log.substr(log.rfind('\n') + 1);
  }

  void Spawn(std::vector<std::string>& command) {
    std::vector<char*> argv;
    argv.reserve(command.size() + 1);
    for (std::string& word : command) argv.push_back(word.data());
    argv.push_back(nullptr);

    std::array<int, 2> log{};
    if (pipe2(log.data(), O_CLOEXEC) != 0) ThrowErrno("pipe");
    pid_ = fork();
    if (pid_ < 0) ThrowErrno("fork");
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      signal(SIGTERM, SIG_DFL);
      dup2(log[1], STDERR_FILENO);
      execv(argv[0], argv.data());
      dprintf(STDERR_FILENO, "%s: %s", argv[0], std::strerror(errno));
      _exit(EXIT_FAILURE);
    }
    close(log[1]);
    log_ = log[0];
  }

  Event Await(int lifeline, int other, int limit_ms, std::string& log) const {
    std::array<pollfd, 3> fds{{{log_, POLLIN, 0}, {lifeline, POLLIN, 0}, {other, POLLIN, 0}}};
    if (TEMP_FAILURE_RETRY(poll(fds.data(), fds.size(), limit_ms)) <= 0) return Event::kTimeUp;
    if (fds[1].revents != 0) return Event::kClosed;
    if (fds[2].revents != 0) return Event::kOther;
    std::array<char, 4096> text{};
    const ssize_t size = read(log_, text.data(), text.size());
    if (size <= 0) return Event::kEnded;
    log.append(text.data(), size);
    return Event::kLogged;
  }

  std::string dir_;
  pid_t pid_ = 0;
  int log_ = -1;
};

// Out of reach of the terminal's signals, and holding none of the command's files open: whoever
// reads its output must see the end as soon as the command has gone. Returns the moved `lifeline`.
int Detach(int lifeline) {
  constexpr int kLifeline = STDERR_FILENO + 1;
  setsid();
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) signal(number, SIG_IGN);
  dup2(lifeline, kLifeline);
  fcntl(kLifeline, F_SETFD, FD_CLOEXEC);
  const int null = open("/dev/null", O_RDWR);
  for (int fd = 0; fd < kLifeline; ++fd) dup2(null, fd);
  closefrom(kLifeline + 1);
  return kLifeline;
}

[[noreturn]] void RunKeeper(int lifeline, const std::vector<std::string>& flags) {
  const auto say = [lifeline](const std::string& message) {
    send(lifeline, message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  };
  try {
    KeptDaemon daemon;
    daemon.Start(flags, lifeline);
    say(kStarted + daemon.dir());
    for (bool runs = daemon.Serve(lifeline, -1);
         runs && AnyProcessHas(kSocketDirVariable, daemon.dir());) {
      say({kStaying});
      runs = daemon.Serve(-1, kBetweenLooksMs);
    }
  } catch (const std::exception& error) {
    say(kFailed + std::string(error.what()));
  }
  _exit(EXIT_SUCCESS);
}

}  // namespace

std::string SocketDir(const std::string& flag) {
  const std::string named = NamedDir(flag);
  return named.empty() ? kDefaultSocketDir : named;
}

DaemonChoice::DaemonChoice(const std::string& socket_dir_flag,
                           const std::vector<std::string>& private_flags, Notice notice)
    : socket_dir_(SocketDir(socket_dir_flag)) {
  if (!private_flags.empty()) {
    if (!socket_dir_flag.empty()) {
      throw CommandError(kExitUsage,
                         private_flags[0] + " is for a private daemon, not --socket-dir");
    }
    StartPrivate(private_flags);
    return;
  }
  if (!NamedDir(socket_dir_flag).empty() || DefaultDaemonAnswers()) return;
  StartPrivate(private_flags);
  notice_ = std::string("no daemon answers in ") + kDefaultSocketDir +
            "; started a private one in " + socket_dir_;
  if (notice == Notice::kOnStandardError) std::fprintf(stderr, "gcoffload: %s\n", notice_.c_str());
}

void DaemonChoice::StartPrivate(const std::vector<std::string>& flags) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    ThrowErrno("socketpair");
  }
  keeper_ = fork();
  if (keeper_ < 0) ThrowErrno("fork");
  if (keeper_ == 0) RunKeeper(Detach(ends[1]), flags);
  close(ends[1]);
  lifeline_ = ends[0];

  std::array<char, 1024> message{};
  TEMP_FAILURE_RETRY(recv(lifeline_, message.data(), message.size() - 1, 0));
  if (message[0] != kStarted) {
    StopPrivate();
    throw std::runtime_error(std::string("a private daemon did not start: ") + &message[1]);
  }
  socket_dir_ = &message[1];
}

void DaemonChoice::StopPrivate() {
  if (!is_private()) return;
  // Unlike close, this reaches the keeper even if a forked child still holds the socket.
  shutdown(lifeline_, SHUT_WR);
  char last = 0;
  TEMP_FAILURE_RETRY(recv(lifeline_, &last, 1, 0));
  close(lifeline_);
  if (last != kStaying) TEMP_FAILURE_RETRY(waitpid(keeper_, nullptr, 0));
}

}  // namespace gcoffload::cli
