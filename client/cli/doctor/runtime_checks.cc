#include <dlfcn.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "client/cli/doctor/checks.h"
#include "shm/descriptor.h"

namespace gcoffload::cli::doctor {
namespace {

namespace fs = std::filesystem;

constexpr int kExitNoLibgc = 77;
constexpr int kTrialSeconds = 60;
constexpr int kTrialObjects = 100'000;

std::set<fs::path> JdkHomes() {
  std::error_code absent;
  std::vector<fs::path> homes(fs::directory_iterator("/usr/lib/jvm", absent), {});
  if (const char* home = std::getenv("JAVA_HOME")) homes.emplace_back(home);
  const char* const path = std::getenv("PATH");
  std::istringstream directories(path != nullptr ? path : "");
  for (std::string directory; std::getline(directories, directory, ':');) {
    homes.push_back(fs::canonical(directory + "/java", absent).parent_path().parent_path());
  }
  std::set<fs::path> found;
  for (const fs::path& home : homes) {
    if (!home.empty() && fs::exists(home / "bin/java", absent)) found.insert(fs::canonical(home));
  }
  return found;
}

// A JDK's release file has lines of KEY="value".
std::string ReleaseValue(const fs::path& home, const std::string& key) {
  std::ifstream release(home / "release");
  for (std::string line; std::getline(release, line);) {
    if (!line.starts_with(key + "=\"")) continue;
    const std::string rest = line.substr(key.size() + 2);
    return rest.substr(0, rest.find('"'));
  }
  return "";
}

// A file that a child can write to by name, and that needs no writable directory.
class Scratch {
 public:
  std::string path() const {
    return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file_.get());
  }
  std::string FirstLine() const {
    std::string line;
    std::getline(std::ifstream(path()), line);
    return line;
  }

 private:
  const Descriptor file_{memfd_create("gcoffload-doctor", MFD_CLOEXEC)};
};

// Returns the wait status.
int Run(const std::vector<std::string>& command, const Scratch& out, const Scratch& err) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, out.path().c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, err.path().c_str(), O_WRONLY, 0);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &streams, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  int status = W_EXITCODE(EXIT_FAILURE, 0);
  if (error != 0)
    std::ofstream(err.path()) << "cannot run " << words[0] << ": " << std::strerror(error);
  if (error == 0) TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return status;
}

template <typename Function>
Function* Find(const char* name) {
  // As in a program linked with libgc, the adapter's definitions come first.
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

// `gcoffload exec --verify` with the daemon that is being examined, or else with a private one.
std::vector<std::string> UnderExec(const std::string& socket_dir, const Scratch& report,
                                   std::initializer_list<std::string> program) {
  std::vector<std::string> command = {"env",
                                      "GCOFFLOAD_ALWAYS=1",
                                      "GCOFFLOAD_MIN_HEAP_MIB=1",
                                      fs::read_symlink("/proc/self/exe"),
                                      "exec",
                                      "--verify",
                                      "--report",
                                      report.path(),
                                      socket_dir.empty() ? "--engine" : "--socket-dir",
                                      socket_dir.empty() ? "cpu" : socket_dir,
                                      "--"};
  command.insert(command.end(), program);
  return command;
}

bool IsWrong(const nlohmann::json& report) {
  return report.is_object() && report.value("lost_marks", 0) + report.value("wrong_counts", 0) +
                                       report.value("missed_slots", 0) !=
                                   0;
}

std::string LastNote(const nlohmann::json& report) {
  return report.contains("notes") ? report["notes"].back().get<std::string>()
                                  : report["fallbacks"].dump();
}

constexpr char kIfWrong[] = "do not run its programs under gcoffload, and report this";

Finding TryJdk(const fs::path& home, const std::string& socket_dir) {
  const std::string version = ReleaseValue(home, "JAVA_VERSION");
  const std::string jdk = (version.empty() ? "a JDK" : version) + " in " + home.string();
  if (ReleaseValue(home, "JVM_VARIANT") == "Openj9") {
    return {"jdk", Level::kNote, jdk + " is not served: it is OpenJ9"};
  }
  const Scratch report_file;
  const Scratch out;
  const Scratch err;
  // So little room for classes that loading the module system's makes it collect.
  const int status = Run(
      UnderExec(socket_dir, report_file,
                {"timeout", std::to_string(kTrialSeconds), home / "bin/java", "-XX:+UseParallelGC",
                 "-Xmx64m", "-Xshare:off", "-XX:MetaspaceSize=1m", "--list-modules"}),
      out, err);
  const auto report = nlohmann::json::parse(report_file.FirstLine(), nullptr, false);
  if (IsWrong(report)) {
    return {"jdk", Level::kProblem, jdk + " was marked wrongly in a trial: " + LastNote(report),
            kIfWrong};
  }
  if (report.is_object() && report["offloaded"] == 0 && report.contains("notes")) {
    return {"jdk", Level::kNote, jdk + " is not served: " + LastNote(report)};
  }
  if (status != 0 || !report.is_object() || report["offloaded"] == 0) {
    return {"jdk", Level::kNote, jdk + " could not be tried: " + err.FirstLine()};
  }
  return {"jdk", Level::kOk,
          jdk + " is served: a trial of the Parallel collector was offloaded and lost no mark"};
}

}  // namespace

void CheckJdks(const std::string& socket_dir, Findings& findings) {
  const std::set<fs::path> homes = JdkHomes();
  if (homes.empty()) findings.push_back({"jdk", Level::kOk, "none is installed"});
  for (const fs::path& home : homes) findings.push_back(TryJdk(home, socket_dir));
}

Finding TryLibgc(const std::string& socket_dir) {
  const std::string self = fs::read_symlink("/proc/self/exe");
  const Scratch report_file;
  const Scratch out;
  const Scratch err;
  const int status =
      Run(UnderExec(socket_dir, report_file, {self, "doctor", "--libgc-trial"}), out, err);
  if (status == W_EXITCODE(kExitNoLibgc, 0)) return {"libgc", Level::kOk, "none is installed"};
  const std::string libgc = out.FirstLine().empty() ? "libgc" : out.FirstLine();
  const auto report = nlohmann::json::parse(report_file.FirstLine(), nullptr, false);
  if (IsWrong(report)) {
    return {"libgc", Level::kProblem, libgc + " was marked wrongly in a trial: " + LastNote(report),
            kIfWrong};
  }
  if (status != 0 || !report.is_object()) {
    return {"libgc", Level::kWarning,
            libgc + " failed a trial under gcoffload exec: " +
                (WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : err.FirstLine()),
            "mend any problem above; until the trial passes, run its programs natively"};
  }
  if (report["offloaded"] == 0) {
    return {"libgc", Level::kWarning,
            libgc + " is not served; in a trial it marked by itself: " + report["fallbacks"].dump(),
            "docs/libgc.md explains the reason; programs still run, with libgc's own marker"};
  }
  return {"libgc", Level::kOk,
          libgc + " is served: a trial under gcoffload exec was offloaded and lost no mark"};
}

int RunLibgcTrial() {
  alarm(kTrialSeconds);
  if (dlopen("libgc.so.1", RTLD_NOW | RTLD_GLOBAL) == nullptr) return kExitNoLibgc;
  const unsigned version = Find<unsigned()>("GC_get_version")();
  std::cout << "libgc " << (version >> 16) << '.' << (version >> 8 & 0xff) << '.'
            << (version & 0xff) << std::endl;
  Find<void()>("GC_init")();
  const auto allocate = Find<void*(size_t)>("GC_malloc");
  static void* volatile list = nullptr;
  for (int i = 0; i < kTrialObjects; ++i) {
    void** const node = static_cast<void**>(allocate(32));
    if (node == nullptr) return EXIT_FAILURE;
    node[0] = list;
    list = node;
  }
  for (int i = 0; i < 2; ++i) Find<void()>("GC_gcollect")();
  return EXIT_SUCCESS;
}

}  // namespace gcoffload::cli::doctor
