#include "client/cli/exec_run.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "client/bindings/common/settings.h"
#include "client/cli/descendants.h"
#include "client/cli/modules.h"
#include "shm/deadline.h"
#include "shm/sockets.h"

namespace gcoffload::cli {
namespace {

std::string PathToPreload(const char* name) {
  std::string path = PathOfModule(name);
  if (path.find_first_of(": ") != std::string::npos) {
    throw std::runtime_error("LD_PRELOAD cannot name a path with a space or a colon: " + path);
  }
  return path;
}

void SetUpEnvironment(const RunRequest& request, const std::string& agents,
                      const std::string& counters_path) {
  const char* const preloaded = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", (preloaded != nullptr ? preloaded + (":" + agents) : agents).c_str(), 1);
  setenv(kSocketDirVariable, std::filesystem::absolute(request.socket_dir).c_str(), 1);
  setenv(binding::kCountersVariable, counters_path.c_str(), 1);
  for (const char* name : request.switches) setenv(name, "1", 1);
}

[[noreturn]] void Become(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  std::fprintf(stderr, "gcoffload: cannot run %s: %s\n", arguments[0], std::strerror(error));
  _exit(error == ENOENT ? kExitNotFound : kExitCannotRun);
}

// Returns the wait status. Signals from the terminal reach the program by themselves.
int RunAndForwardSignals(const std::vector<std::string>& command,
                         const std::function<void()>& set_up,
                         const std::function<void()>& each_second, rusage& usage) {
  sigset_t forwarded;
  sigset_t original;
  sigfillset(&forwarded);
  for (const int stop : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&forwarded, stop);
  sigprocmask(SIG_BLOCK, &forwarded, &original);
  const sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    set_up();
    Become(command);
  }
  int status = 0;
  while (wait4(child, &status, WNOHANG, &usage) == 0) {
    siginfo_t info{};
    constexpr timespec kSecond{1, 0};
    const int number = sigtimedwait(&forwarded, &info, &kSecond);
    if (number < 0) each_second();
    if (number > 0 && info.si_code <= 0 && info.si_pid != child) kill(child, number);
  }
  return status;
}

class DaemonClock {
 public:
  explicit DaemonClock(const std::string& socket_dir) {
    Descriptor socket;
    ucred peer{};
    socklen_t size = sizeof peer;
    if (ConnectSocket(socket_dir.c_str(), kCollectorSocket, SOCK_STREAM, socket).ok() &&
        getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid > 0 &&
        clock_getcpuclockid(peer.pid, &clock_) == 0) {
      start_ = Read();
    }
  }

  std::optional<double> ElapsedMs() const {
    const std::optional<double> now = start_ ? Read() : std::nullopt;
    return now ? std::optional(*now - *start_) : std::nullopt;
  }

 private:
  std::optional<double> Read() const {
    timespec time{};
    if (clock_gettime(clock_, &time) != 0) return std::nullopt;
    return Milliseconds(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
  }

  clockid_t clock_{};
  std::optional<double> start_;
};

double ToMilliseconds(timeval time) {
  return Milliseconds(std::chrono::seconds(time.tv_sec) + std::chrono::microseconds(time.tv_usec));
}

double ToMilliseconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e6; }

void AddToReport(const binding::ConcurrentCounts& counts, nlohmann::ordered_json& report) {
  report["concurrent"] = counts.collections;
  report["rounds"] = counts.rounds;
  report["stopped"] = report["last_pause_ms"] = nlohmann::json::object();
  for (size_t cause = 0; cause < counts.stopped.size(); ++cause) {
    if (counts.stopped[cause] == 0) continue;
    report["stopped"][binding::kStopCauseNames[cause]] = counts.stopped[cause];
  }
  for (size_t phase = 0; counts.collections != 0 && phase < counts.last_pause_ns.size(); ++phase) {
    report["last_pause_ms"][binding::kPausePhaseNames[phase]] =
        ToMilliseconds(counts.last_pause_ns[phase] / counts.collections);
  }
}

// Two processes may have written the same one at once.
std::vector<std::string> NotesIn(const binding::Counters& counters) {
  std::vector<std::string> notes;
  for (const binding::Line& line : counters.notes) {
    const std::string note(line.data(), strnlen(line.data(), line.size()));
    if (!note.empty() && std::ranges::count(notes, note) == 0) notes.push_back(note);
  }
  return notes;
}

std::string InWords(const binding::ConcurrentCounts& counts) {
  if (counts.empty()) return "";
  std::string text = "; " + std::to_string(counts.collections) + " concurrent";
  const char* separator = ", not: ";
  for (size_t cause = 0; cause < counts.stopped.size(); ++cause) {
    if (counts.stopped[cause] == 0) continue;
    text += std::exchange(separator, ", ") + std::to_string(counts.stopped[cause]) + " " +
            binding::kStopCauseNames[cause];
  }
  return text;
}

}  // namespace

RunResult RunNatively(const std::vector<std::string>& command) {
  rusage usage{};
  return {.wait_status = RunAndForwardSignals(
              command, [] {}, [] {}, usage)};
}

RunResult RunWithAgents(const RunRequest& request) {
  RunResult result{.had_agents = true};
  // The launcher first, as the adapter does not pass mprotect on.
  const std::string agents =
      PathToPreload("libgcoffload-java-launcher.so") + ":" + PathToPreload("libgcoffload-libgc.so");
  const Descriptor shared(memfd_create("gcoffload-counters", MFD_CLOEXEC));
  result.counters.magic = binding::Counters::kMagic;
  if (write(shared.get(), &result.counters, sizeof result.counters) != sizeof result.counters) {
    throw std::system_error(errno, std::generic_category(), "cannot create the counters");
  }
  result.counters_path =
      "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(shared.get());
  const auto set_up = [&] {
    SetUpEnvironment(request, agents, result.counters_path);
    for (int stream = 0; stream < 3; ++stream) dup2(request.streams[stream], stream);
  };

  result.concurrent = binding::IsSet(binding::kConcurrentVariable) ||
                      std::ranges::count(request.switches, binding::kConcurrentVariable) != 0;

  const DaemonClock daemon(request.socket_dir);
  rusage usage{};
  const Clock::time_point start = Clock::now();
  const auto take_counts = [&] {
    result.wall_ms = Milliseconds(Clock::now() - start);
    result.daemon_cpu_ms = daemon.ElapsedMs();
    if (pread(shared.get(), &result.counters, sizeof result.counters, 0) < 0) {
      throw std::system_error(errno, std::generic_category(), "cannot read the counters");
    }
    result.notes = NotesIn(result.counters);
  };
  const auto each_second = [&] {
    take_counts();
    if (request.while_running) request.while_running(result);
  };
  const auto become_program = [&] {
    set_up();
    Become(request.command);
  };
  result.wait_status = request.supervise
                           ? request.supervise(become_program, usage)
                           : RunAndForwardSignals(request.command, set_up, each_second, usage);
  take_counts();
  result.cpu_ms = ToMilliseconds(usage.ru_utime) + ToMilliseconds(usage.ru_stime);
  result.peak_resident_bytes = usage.ru_maxrss * 1024;
  return result;
}

nlohmann::ordered_json RunResult::Report(bool verifying) const {
  nlohmann::ordered_json report = {
      {"collections", counters.collections},
      {"offloaded", counters.offloaded},
      {"verified", counters.verified},
      {"mark_ms", ToMilliseconds(counters.mark_ns)},
      {"trial_ms", ToMilliseconds(counters.trial_ns)},
      {"pause_ms", ToMilliseconds(counters.pause_ns)},
      {"max_pause_ms", ToMilliseconds(counters.max_pause_ns)},
      {"saved_cpu_ms", static_cast<double>(counters.saved_cpu_ns) / 1e6},
      {"daemon_cpu_ms", nullptr},
      {"peak_resident_bytes", peak_resident_bytes},
      {"fallbacks", nlohmann::json::object()}};
  if (daemon_cpu_ms) report["daemon_cpu_ms"] = *daemon_cpu_ms;
  for (uint32_t reason = 0; reason < binding::kReasonCount; ++reason) {
    if (counters.fallbacks[reason] != 0) {
      report["fallbacks"][NameOf(binding::Reason{reason})] = counters.fallbacks[reason];
    }
  }
  for (size_t kind = 0; kind < std::size(counters.cycles); ++kind) {
    const auto [collections, offloaded] = counters.cycles[kind];
    if (collections == 0) continue;
    report["cycles"][binding::kCycleKindNames[kind]] = {{"collections", collections},
                                                        {"offloaded", offloaded}};
  }
  if (const auto [phases, offloaded] = counters.updates; phases != 0) {
    report["updates"] = {{"phases", phases}, {"offloaded", offloaded}};
    if (verifying) report["updates"]["verified"] = counters.verified_updates;
    if (verifying) report["missed_slots"] = counters.missed_slots;
  }
  if (counters.declined_processes != 0) report["declined_jvms"] = counters.declined_processes;
  if (concurrent) AddToReport(counters.concurrent, report);
  if (!notes.empty()) report["notes"] = notes;
  if (verifying) report["lost_marks"] = counters.lost_marks;
  if (verifying) report["wrong_counts"] = counters.wrong_counts;
  return report;
}

std::string Summary(const std::string& program, const RunResult& result, bool verifying) {
  using std::to_string;
  const binding::Counters& counters = result.counters;
  const bool left_processes = AnyProcessHas(binding::kCountersVariable, result.counters_path);
  std::string left = program + " left processes running, which stay served but are not counted";
  if (left_processes && counters.collections == 0) return left;
  if (counters.processes == 0 && counters.declined_processes != 0) {
    return program + " started a JVM that cannot be served, so nothing was offloaded";
  }
  if (counters.processes == 0) {
    return program +
           (counters.idle_processes == 0
                ? " never loaded libgc or started a JVM"
                : " loaded libgc, but did not start it or has a build that cannot be served") +
           ", so nothing was offloaded";
  }
  std::string line = to_string(counters.collections) +
                     (counters.collections == 1 ? " collection, " : " collections, ") +
                     to_string(counters.offloaded) + " offloaded";
  if (verifying) {
    line += ", " + to_string(counters.verified) + " compared, " + to_string(counters.lost_marks) +
            " marks lost";
  }
  const char* separator = "; the rest: ";
  for (uint32_t reason = 0; reason < binding::kReasonCount; ++reason) {
    if (counters.fallbacks[reason] == 0) continue;
    line += std::exchange(separator, ", ") + to_string(counters.fallbacks[reason]) + " " +
            NameOf(binding::Reason{reason});
  }
  return line + InWords(counters.concurrent) + (left_processes ? "; " + left : "");
}

}  // namespace gcoffload::cli
