#include "client/cli/chrome_trace.h"

#include <map>

namespace gcoffload::cli {
namespace {

double Microseconds(const Json& nanoseconds) { return nanoseconds.get<double>() / 1e3; }

class TraceWriter {
 public:
  void AddCycle(const Json& cycle) {
    tenant_ = cycle["tenant_id"];
    if (!tracks_.contains(tenant_)) {
      Name("process_name", 0,
           cycle["tenant_name"].get<std::string>() + ", pid " + cycle["pid"].dump());
    }
    const Json& report = cycle["report"];
    const double start = cycle["start_unix_us"];
    Add("cycles", "cycle " + cycle["sequence"].dump(), start, cycle["wall_ns"],
        {{"engine", report["engine"]},
         {"concurrent", cycle["concurrent"]},
         {"why", report["engine_reason"]},
         {"error", cycle["error"]}});
    std::map<std::string, double> first_calls;
    for (const Json& call : cycle["calls"]) {
      const double at = start + Microseconds(call["start_ns"]);
      Add("calls", call["phase"], at, call["wall_ns"]);
      first_calls.emplace(call["phase"], at);
    }
    for (const Json& outer : report["phases"]) {
      double at = first_calls.emplace(outer["name"], start).first->second;
      if (outer["name"] == "scan_roots") AddWorkers("VM thread ", outer, at);
      for (const Json& phase : outer["phases"]) {
        const bool on_gpu = report["engine"] == "cuda" && phase["name"] == "mark";
        Add("phases", phase["name"], at, phase["wall_ns"]);
        AddWorkers(on_gpu ? "multiprocessor " : "worker ", phase, at);
        at += Microseconds(phase["wall_ns"]);
      }
    }
  }

  Json events = Json::array();

 private:
  void AddWorkers(const std::string& kind, const Json& phase, double start) {
    for (size_t i = 0; i < phase["workers"].size(); ++i) {
      const Json& worker = phase["workers"][i];
      if (worker["ran"])
        Add(kind + std::to_string(i), phase["name"], start, worker["time_ns"], worker);
    }
  }

  void Name(const char* what, size_t track, const std::string& name) {
    events.push_back({{"ph", "M"},
                      {"name", what},
                      {"pid", tenant_},
                      {"tid", track},
                      {"args", {{"name", name}}}});
  }

  void Add(const std::string& track, const std::string& name, double start, const Json& nanoseconds,
           const Json& details = Json::object()) {
    auto& tracks = tracks_[tenant_];
    const auto [entry, added] = tracks.emplace(track, tracks.size() + 1);
    if (added) Name("thread_name", entry->second, track);
    events.push_back({{"ph", "X"},
                      {"name", name},
                      {"pid", tenant_},
                      {"tid", entry->second},
                      {"ts", start},
                      {"dur", Microseconds(nanoseconds)},
                      {"args", details}});
  }

  uint64_t tenant_ = 0;
  std::map<uint64_t, std::map<std::string, size_t>> tracks_;
};

}  // namespace

Json ChromeTrace(const Json& cycles) {
  TraceWriter writer;
  for (const Json& cycle : cycles) {
    if (!IsRefusal(cycle)) writer.AddCycle(cycle);
  }
  return {{"traceEvents", writer.events}, {"displayTimeUnit", "ms"}};
}

}  // namespace gcoffload::cli
