#include "tests/kernels/gpu_host/live_runtime.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <sstream>

#include "shm/deadline.h"

namespace gcoffload::test {
namespace {

using nlohmann::json;

uint64_t ObjectsIn(const json& parent, const std::string& name) {
  uint64_t objects = 0;
  for (const json& phase : parent["phases"]) {
    objects += ObjectsIn(phase, name);
    if (phase["name"] != name) continue;
    for (const json& worker : phase["workers"]) objects += worker["objects"].get<uint64_t>();
  }
  return objects;
}

}  // namespace

LiveRuntime::LiveRuntime(std::string cli, DaemonProcess& daemon,
                         const std::vector<std::string>& command, bool verify)
    : cli_(std::move(cli)), daemon_(daemon) {
  const std::string pipe = files_.path() / "input";
  if (mkfifo(pipe.c_str(), 0600) == 0) input_ = Descriptor(open(pipe.c_str(), O_RDWR | O_CLOEXEC));
  if (!input_) throw std::system_error(errno, std::generic_category(), pipe);
  std::vector<std::string> words = {"sh", "-c",   R"(exec "$@" <"$0")", pipe,
                                    cli_, "exec", "--report",           files_.path() / "report"};
  if (verify) words.emplace_back("--verify");
  words.emplace_back("--");
  words.insert(words.end(), command.begin(), command.end());
  process_.emplace(words, std::vector<std::string>{daemon.environment(), "GCOFFLOAD_ALWAYS=1",
                                                   "GCOFFLOAD_STALL_MS=60000"});
  AwaitLine();
  TakeCycles();
}

std::string LiveRuntime::AwaitLine() {
  const auto end = [&] { return process_->out().find('\n', read_); };
  Eventually([&] { return end() != std::string::npos || !process_->Running(); },
             std::chrono::minutes(4));
  if (end() == std::string::npos) {
    throw std::runtime_error("the program took no turn: " + process_->out() + process_->err());
  }
  const size_t begin = std::exchange(read_, end() + 1);
  return process_->out().substr(begin, read_ - begin);
}

double LiveRuntime::DaemonCpuMs() const {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(daemon_.process().pid(), &clock) != 0 ||
      clock_gettime(clock, &time) != 0) {
    throw std::runtime_error("the daemon has ended: " + daemon_.process().err());
  }
  return Milliseconds(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

json LiveRuntime::Ask(std::vector<std::string> command) const {
  command.insert(command.begin(), cli_);
  command.emplace_back("--json");
  const Outcome outcome = RunProgram(command, {daemon_.environment()});
  if (outcome.out.empty()) throw std::runtime_error(command[1] + " failed: " + outcome.err);
  return json::parse(outcome.out);
}

std::vector<json> LiveRuntime::TakeCycles() {
  const json history = Ask({"history", "--limit", "100"});
  std::vector<json> cycles;
  for (const json& cycle : history["cycles"]) {
    if (cycle["sequence"] <= last_cycle_) continue;
    if (!cycle["error"].get<std::string>().empty())
      throw std::runtime_error("a cycle failed: " + cycle["error"].dump());
    last_cycle_ = cycle["sequence"];
    cycles.push_back(cycle);
  }
  return cycles;
}

Turn LiveRuntime::Collect() {
  const double cpu_before = DaemonCpuMs();
  if (write(input_.get(), "\n", 1) != 1) throw std::system_error(errno, std::generic_category());
  const std::string line = AwaitLine();
  Turn turn{.daemon_cpu_ms = DaemonCpuMs() - cpu_before};
  if (!(std::istringstream(line) >> turn.write_ms >> turn.write_faults)) {
    throw std::runtime_error("the program printed " + line);
  }
  turn.write_ms /= 1e6;
  turn.cycles = TakeCycles();
  for (const json& cycle : turn.cycles) {
    const json& report = cycle["report"];
    for (const json& call : cycle["calls"]) turn.mark_ms += call["wall_ns"].get<double>() / 1e6;
    turn.uploaded_bytes += report["uploaded_bytes"].get<uint64_t>();
    turn.heap_bytes = std::max(turn.heap_bytes, cycle["heap_bytes"].get<uint64_t>());
    turn.objects += report["marked_objects"].get<uint64_t>();
    if (report["engine"] == "cuda") turn.gpu_objects += ObjectsIn(report, "mark");
  }
  return turn;
}

json LiveRuntime::Finish() {
  input_ = {};
  const Outcome outcome = process_->Wait();
  if (outcome.status != 0) throw std::runtime_error("the program failed: " + outcome.err);
  return json::parse(ReadFile(files_.path() / "report"));
}

}  // namespace gcoffload::test
