// java_bench [ROW...]: measures those rows or tables, or all, and writes docs/java-results.md. Each
// row's JSON stays in build/bench/java, and serves until it is run again.
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <regex>
#include <thread>

#include "tests/support/markdown.h"
#include "tests/support/process.h"

namespace gcoffload::test {
namespace {

using cli::Fixed;
using cli::Row;
using nlohmann::json;
using Command = std::vector<std::string>;

constexpr char kResults[] = GCOFFLOAD_BINARY_DIR "/bench/java/";

struct Workload {
  std::string table;
  std::string name;
  int jdk;
  std::string collector;
  int threads;
  Command arguments;
  int runs = 1;

  std::string id() const {
    return table + "-" + name + "-" + collector + "-" + std::to_string(jdk) + "-" +
           std::to_string(threads);
  }
  std::string file() const { return kResults + id() + ".json"; }
};

Workload Full(const std::string& heap, int jdk, const std::string& collector, int threads) {
  if (heap == "javac") {
    return {"full", heap, jdk, collector, threads, {"-Xms512m", "-Xmx512m", "JavacHeap", "31"}};
  }
  if (heap == "references") {
    return {"full",    heap,    jdk,
            collector, threads, {"-Xms1g", "-Xmx1g", "Referents", "1000000", "11"}};
  }
  const std::string shape = heap.substr(0, heap.find('+'));
  Command arguments = {"-Xms1g", "-Xmx1g", "Heaps", shape, "300", shape == "graph" ? "5" : "11"};
  if (shape != heap) arguments.insert(arguments.begin(), "-XX:+UseTransparentHugePages");
  return {"full", heap, jdk, collector, threads, arguments};
}

std::vector<Workload> Workloads() {
  std::vector<Workload> all;
  for (const char* heap : {"javac", "references"}) all.push_back(Full(heap, 17, "G1", 2));
  for (const char* heap : {"map", "map+thp", "graph", "h2", "javac", "references"}) {
    all.push_back(Full(heap, 25, "G1", 2));
  }
  all.push_back(Full("map", 25, "Parallel", 2));
  const auto concurrent = [&](const char* name, int jdk, const char* collector, const char* count) {
    // In 1 GB, Shenandoah would go on collecting H2's heap in the other side's turn.
    const Command arguments = {
        "-Xms2g", "-Xmx2g", "-XX:+ExplicitGCInvokesConcurrent", "Heaps", name, "300", count};
    // Twice: the JVM that starts second can take seconds longer, even with the agent disabled.
    all.push_back({"concurrent", name, jdk, collector, 1, arguments, 2});
  };
  for (const int jdk : {17, 21, 25}) concurrent("h2", jdk, "Shenandoah", "11");
  concurrent("map", 25, "G1", "11");
  const Command programs = {"Programs", GCOFFLOAD_SOURCE_DIR "/tests/client/bindings/hotspot/java"};
  all.push_back({"small", "version", 17, "G1", 2, {"-Xms2g", "-version"}, 21});
  all.push_back({"small", "programs", 17, "G1", 2, programs, 21});
  return all;
}

Command JavaCommand(const Workload& workload) {
  const std::string threads = std::to_string(workload.threads);
  Command command = {workload.jdk == 17 ? GCOFFLOAD_JAVA
                                        : GCOFFLOAD_BINARY_DIR "/jdks/" +
                                              std::to_string(workload.jdk) + "/bin/java",
                     "-cp", GCOFFLOAD_CLASS_PATH, "-XX:+Use" + workload.collector + "GC"};
  if (workload.table != "small") {
    command.insert(command.end(), {"-Dturns=true", "-Xlog:gc,gc+phases,gc+marking"});
    command.push_back((workload.table == "full" ? "-XX:ParallelGCThreads=" : "-XX:ConcGCThreads=") +
                      threads);
  }
  command.insert(command.end(), workload.arguments.begin(), workload.arguments.end());
  return command;
}

// The times of one phase in HotSpot's log.
std::vector<double> Milliseconds(const std::string& log, const std::string& phase) {
  const std::regex line("\\) (?:" + phase + ").* ([0-9.]+)ms");
  std::vector<double> times;
  for (std::sregex_iterator match(log.begin(), log.end(), line), end; match != end; ++match) {
    times.push_back(std::stod((*match)[1]));
  }
  return times;
}

double ChildrensCpuSeconds() {
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

// A JVM that runs only when it is given a turn, which lasts until it waits for the next or ends.
// The machine's speed changes by half from one minute to the next, so the two sides take turns.
class Contender {
 public:
  // Without a daemon, the JVM has no agent.
  Contender(const Workload& workload, const DaemonProcess* daemon)
      : workload_(workload), daemon_(daemon) {
    mkfifo(input_.c_str(), 0600);
    turns_.open(input_, std::ios::in | std::ios::out);
  }

  bool ended() const { return outcome_.has_value(); }

  void TakeTurn() {
    if (ended()) return;
    const double cpu_before = ChildrensCpuSeconds();
    const auto start = std::chrono::steady_clock::now();
    if (process_) {
      turns_ << '\n' << std::flush;
    } else {
      process_.emplace(CommandLine());
    }
    while (workload_.table != "small" && process_->Running() && !IsWaitingAgain()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    if (workload_.table == "small" || !process_->Running()) outcome_ = process_->Wait();
    wall_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    cpu_ += ChildrensCpuSeconds() - cpu_before;
  }

  void AddSamplesTo(json& side) {
    if (outcome_->status != 0) throw std::runtime_error(workload_.id() + ": " + outcome_->err);
    if (daemon_ != nullptr) {
      side["report"] = json::parse(ReadFile(report_));
      cpu_ += side["report"]["daemon_cpu_ms"].get<double>() / 1000;
    }
    side["wall"].push_back(wall_);
    side["cpu"].push_back(cpu_);
    const size_t built = outcome_->out.find("\nbuilt\n");
    const std::string log = outcome_->out.substr(built == std::string::npos ? 0 : built);
    const char* const mark = workload_.table == "full"
                                 ? "Phase 1: Mark live objects|Marking Phase"
                                 : "Concurrent Mark From Roots|Concurrent marking(?! roots)";
    for (const double time : Milliseconds(log, mark)) side["mark"].push_back(time);
    for (const double time : Milliseconds(log, "Pause Full")) side["pause"].push_back(time);
  }

 private:
  Command CommandLine() const {
    Command command = JavaCommand(workload_);
    if (daemon_ != nullptr) {
      command.insert(command.begin(), {Program("gcoffload"), "exec", "--socket-dir",
                                       daemon_->socket_dir(), "--report", report_, "--"});
    }
    command.insert(command.begin(), {"sh", "-c", R"(exec "$@" <"$0")", input_});
    return command;
  }

  bool IsWaitingAgain() {
    const size_t at = process_->out().find("waiting", read_);
    if (at != std::string::npos) read_ = at + 1;
    return at != std::string::npos;
  }

  const Workload& workload_;
  const DaemonProcess* const daemon_;
  const TempDir folder_;
  const std::string input_ = folder_.path() / "input";
  const std::string report_ = folder_.path() / "report";
  std::fstream turns_;
  std::optional<Process> process_;
  std::optional<Outcome> outcome_;
  size_t read_ = 0;  // of its output
  double wall_ = 0;
  double cpu_ = 0;
};

void Measure(const Workload& workload) {
  std::cerr << workload.id() << '\n';
  const DaemonProcess daemon({"--engine", "cpu", "--threads", std::to_string(workload.threads)});
  json result;
  for (int run = 0; run < workload.runs; ++run) {
    Contender native(workload, nullptr);
    Contender offloaded(workload, &daemon);
    for (int round = run; !native.ended() || !offloaded.ended(); ++round) {
      (round % 2 == 0 ? native : offloaded).TakeTurn();  // so that a drift favours neither
      (round % 2 == 0 ? offloaded : native).TakeTurn();
    }
    native.AddSamplesTo(result["native"]);
    offloaded.AddSamplesTo(result["offloaded"]);
  }
  WriteFile(workload.file(), result.dump());
}

double Median(std::vector<double> values) {
  if (values.empty()) throw std::runtime_error("HotSpot's log lacks the phase that is measured");
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::string WithRange(const std::vector<double>& values, int decimals) {
  const double median = Median(values);
  const auto [least, most] = std::ranges::minmax(values);
  return Fixed(median, decimals) + " (" + Fixed(least, decimals) + "–" + Fixed(most, decimals) +
         ")";
}

Row RowOf(const Workload& workload, const json& result) {
  const json& native = result["native"];
  const json& offloaded = result["offloaded"];
  const auto both = [&](const char* key, int decimals) {
    return Fixed(Median(native[key]), decimals) + " → " + Fixed(Median(offloaded[key]), decimals);
  };
  const auto speed = [&](const char* key) {
    return Fixed(Median(native[key]) / Median(offloaded[key]), 2, "x");
  };
  Row row = {
      workload.name, workload.collector, std::to_string(workload.jdk),
      offloaded["report"]["offloaded"].dump() + " of " + offloaded["report"]["collections"].dump()};
  if (workload.table == "small") {
    row.insert(row.end(), {WithRange(native["wall"], 3), WithRange(offloaded["wall"], 3),
                           speed("wall"), both("cpu", 2)});
    return row;
  }
  row.insert(row.begin() + 3, std::to_string(workload.threads));
  row.insert(row.end(),
             {WithRange(native["mark"], 0), WithRange(offloaded["mark"], 0), speed("mark")});
  if (workload.table == "full") row.insert(row.end(), {both("pause", 0), speed("pause")});
  row.insert(row.end(), {both("wall", 1), both("cpu", 1)});
  return row;
}

std::string Table(const std::string& table, const Row& heading) {
  std::vector<Row> rows = {heading};
  for (const Workload& workload : Workloads()) {
    if (workload.table == table && std::filesystem::exists(workload.file())) {
      rows.push_back(RowOf(workload, json::parse(ReadFile(workload.file()))));
    }
  }
  return Markdown(rows);
}

std::string Page() {
  return "# Results for Java\n\nWritten by `./run bench java` on " + DescribeProcessor() + R"(.
Each row is a plain JVM against the same command under `gcoffload exec` at its defaults, with as many daemon
threads as GC threads. Times are medians, with ranges. Arrows go from native to gcoffload, and CPU time includes the daemon's.

## Mark phases

The two JVMs collect in turn, 5 to 31 times, timed by HotSpot's log. `map` is a HashMap, `graph` has random edges
and `h2` is a table, of about 300 MB. `javac` holds the JDK's symbols, and `references` a million Cleaners and
weak entries. `+thp` gives both sides `-XX:+UseTransparentHugePages`.
)" +
         Table("full", {"Heap", "Collector", "JDK", "Threads", "Offloaded", "Native mark, ms",
                        "With gcoffload", "Speed", "Pause, ms", "Speed", "Run, s", "CPU, s"}) +
         "\nConcurrent cycles, in two runs:\n" +
         Table("concurrent", {"Heap", "Collector", "JDK", "Threads", "Offloaded", "Native mark, ms",
                              "With gcoffload", "Speed", "Run, s", "CPU, s"}) +
         R"(
## Where it cannot help

`java -Xms2g -version`, and javac, H2 and Lucene on small inputs, 21 times each way.
)" +
         Table("small", {"Program", "Collector", "JDK", "Offloaded", "Native run, s",
                         "With gcoffload", "Speed", "CPU, s"});
}

void Main(const Command& wanted) {
  const std::vector<Workload> all = Workloads();
  std::vector<Workload> chosen = wanted.empty() ? all : std::vector<Workload>();
  for (const std::string& name : wanted) {
    const size_t before = chosen.size();
    std::ranges::copy_if(all, std::back_inserter(chosen), [&](const Workload& workload) {
      return name == workload.table || name == workload.name || name == workload.id();
    });
    if (chosen.size() == before) throw std::runtime_error("there is no row or table " + name);
  }
  std::filesystem::create_directories(kResults);
  for (const Workload& workload : chosen) Measure(workload);
  WriteFile(GCOFFLOAD_SOURCE_DIR "/docs/java-results.md", Page());
}

}  // namespace
}  // namespace gcoffload::test

int main(int argc, char** argv) try {
  gcoffload::test::Main({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::cerr << "java_bench: " << error.what() << '\n';
  return 1;
}
