#include "client/cli/admin_commands.h"

#include <unistd.h>

#include <fstream>
#include <map>
#include <thread>

#include "client/cli/admin_client.h"
#include "client/cli/chrome_trace.h"
#include "client/cli/exit_code.h"
#include "client/cli/table.h"
#include "kernels/cycle/timings.h"

namespace gcoffload::cli {
namespace {

int Print(const AdminOptions& options, const Json& result, const std::function<void()>& as_text) {
  if (options.json) {
    std::cout << result << '\n';
  } else {
    as_text();
  }
  std::cout.flush();
  return kExitOk;
}

std::string Text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Row DeviceRow(const Json& device) {
  const std::string state =
      device["failed"] ? "FAILED: " + Text(device["failure"])
                       : Size(device["used_bytes"]) + " used of a budget of " +
                             Size(device["budget_bytes"]) + ", " + Text(device["tenants"]) +
                             " tenants, " + Text(device["resident_heaps"]) + " resident heaps";
  const std::string upload = device["upload"];
  return {"GPU " + Text(device["number"]),
          Text(device["name"]) + ", " + state + (upload.empty() ? "" : "; uploads: " + upload)};
}

void PrintStatus(const Json& status) {
  std::vector<Row> rows = {
      {"Daemon", "gcoffloadd " + Text(status["version"]) + ", pid " + Text(status["pid"]) +
                     ", up " + Duration(status["uptime_ns"]) +
                     (status["draining"] ? ", DRAINING" : "")},
      {"Engine",
       Text(status["engine"]) + ", with " + Text(status["cpu_threads"]) + " CPU threads"}};
  std::ranges::transform(status["devices"], std::back_inserter(rows), DeviceRow);
  if (status["devices"].empty()) {
    rows.push_back({"GPU", "not in use: " + Text(status["gpu_unused_reason"])});
  }
  rows.push_back({"Tenants", Text(status["tenants"])});
  rows.push_back({"Queue", Text(status["queue_depth"]) + " closures; " +
                               Text(status["open_cycles"]) + " of " +
                               Text(status["max_open_cycles"]) + " cycles open"});
  rows.push_back({"Cycles", Text(status["cycles"]) + ", mean batch size " +
                                Fixed(status["mean_batch_size"], 2)});
  for (const Json& refusals : status["refusals"])
    rows.push_back({"Refused", DescribeRefusals(refusals)});
  PrintTable(rows);
}

std::string Saved(double milliseconds) {
  if (milliseconds == 0) return "-";
  return (milliseconds < 0 ? "-" : "+") + Duration(std::abs(milliseconds) * 1e6);
}

Row TenantRow(const Json& tenant) {
  Row row = {Text(tenant["id"]),
             Text(tenant["name"]),
             Text(tenant["pid"]),
             Text(tenant["uid"]),
             Size(tenant["heap_bytes"]),
             Text(tenant["cycles"]),
             Text(tenant["concurrent_cycles"])};
  for (const char* key : {"p50_ns", "p99_ns", "max_ns"}) {
    row.push_back(tenant["pause"].is_null() ? "-" : Duration(tenant["pause"][key]));
  }
  row.push_back(Saved(tenant["saved_cpu_ms"]));
  std::string fallbacks;
  for (const auto& count : tenant["fallbacks"].items()) {
    fallbacks += (fallbacks.empty() ? "" : " ") + count.key() + "=" + Text(count.value());
  }
  row.push_back(fallbacks.empty() ? "-" : fallbacks);
  return row;
}

void PrintDetail(const Json& tenant) {
  const std::string detail = tenant["detail"];
  if (!detail.empty()) std::cout << "\nTenant " << tenant["id"] << " says: " << detail << '\n';
}

const char* Activity(const Json& tenant) {
  if (tenant["in_concurrent_cycle"]) return "concurrent";
  return tenant["in_cycle"] ? "pausing" : "-";
}

Row TenantHeadings() {
  return {"ID",         "NAME",      "PID", "UID", "HEAP",      "CYCLES",
          "CONCURRENT", "PAUSE-P50", "P99", "MAX", "SAVED-CPU", "FALLBACKS"};
}
Row CycleHeadings() {
  return {"CYCLE", "TIME", "TENANT", "NAME",   "HEAP", "OBJECTS",
          "KIND",  "TOOK", "BATCH",  "ENGINE", "WHY"};
}

Row CycleRow(const Json& cycle) {
  const time_t start = cycle["start_unix_us"].get<time_t>() / 1'000'000;
  char time[16];
  std::strftime(time, sizeof time, "%T", std::localtime(&start));
  const Json& report = cycle["report"];
  const std::string error = cycle["error"];
  if (IsRefusal(cycle)) {
    const std::string name = cycle["tenant_name"];
    return {Text(cycle["sequence"]),
            time,
            cycle["tenant_id"] != 0 ? Text(cycle["tenant_id"]) : "-",
            name.empty() ? "pid " + Text(cycle["pid"]) : name,
            "-",
            "-",
            "-",
            "-",
            "-",
            Text(report["engine"]),
            "refused: " + error};
  }
  return {Text(cycle["sequence"]),
          time,
          Text(cycle["tenant_id"]),
          Text(cycle["tenant_name"]),
          Size(cycle["heap_bytes"]),
          Text(report["marked_objects"]),
          cycle["concurrent"] ? "concurrent" : "pause",
          Duration(cycle["wall_ns"]),
          Text(report["batch_size"]),
          Text(report["engine"]),
          error.empty() ? Text(report["engine_reason"]) : "failed: " + error};
}

void AddPhases(const Json& phases, PhaseTimings& timings) {
  using std::chrono::nanoseconds;
  for (const Json& entry : phases) {
    const std::optional<Phase> phase = PhaseNamed(Text(entry["name"]));
    if (!phase) continue;
    timings.AddWall(*phase, nanoseconds(entry["wall_ns"].get<int64_t>()));
    timings.ExpectWorkers(*phase, static_cast<uint32_t>(entry["workers"].size()));
    uint32_t number = 0;
    for (const Json& worker : entry["workers"]) {
      timings.AddWorker(*phase, number++,
                        {worker["ran"], nanoseconds(worker["time_ns"].get<int64_t>()),
                         worker["objects"], worker["steals"]});
    }
    AddPhases(entry["phases"], timings);
  }
}

void PrintTimings(const Json& cycle) {
  if (IsRefusal(cycle)) return;
  const auto timings = std::make_unique<PhaseTimings>();
  AddPhases(cycle["report"]["phases"], *timings);
  std::vector<char> text(timings->Format({}) + 1);
  timings->Format(text);
  std::cout << "\nCycle " << cycle["sequence"] << '\n' << text.data();
}

}  // namespace

std::string DescribeRefusals(const Json& refusals) {
  const std::string name = refusals["last_name"];
  return Text(refusals["count"]) + " for " + Text(refusals["reason"]) + ", the last " +
         Duration(refusals["last_age_ns"]) + " ago (" + (name.empty() ? "" : name + ", ") + "pid " +
         Text(refusals["last_pid"]) + "): " + Text(refusals["last_message"]);
}

int RunStatus(const AdminOptions& options) {
  const Json status = AdminClient::Connect(options.socket_dir)->Status();
  return Print(options, status, [&] { PrintStatus(status); });
}

int RunTenants(const AdminOptions& options) {
  const Json result = AdminClient::Connect(options.socket_dir)->Tenants();
  return Print(options, result, [&] {
    std::vector<Row> rows = {TenantHeadings()};
    std::ranges::transform(result["tenants"], std::back_inserter(rows), TenantRow);
    PrintTable(rows);
    for (const Json& tenant : result["tenants"]) {
      PrintDetail(tenant);
      if (tenant["slow_objects"] == 0) continue;
      std::cout << "\nIn tenant " << tenant["id"] << "'s last cycle, " << tenant["slow_objects"]
                << " objects missed the fast loop: " << Text(tenant["slow_reason"]) << ".\n";
    }
  });
}

int RunHistory(const AdminOptions& options) {
  const auto daemon = AdminClient::Connect(options.socket_dir);
  if (options.follow) {
    daemon->Watch(options.tenant, [&](const Json& cycle) {
      Print(options, cycle, [&] {
        PrintTable({CycleRow(cycle)});
        if (options.timings) PrintTimings(cycle);
      });
    });
  }
  const Json result = daemon->Cycles(options.limit, options.tenant);
  return Print(options, result, [&] {
    std::vector<Row> rows = {CycleHeadings()};
    std::ranges::transform(result["cycles"], std::back_inserter(rows), CycleRow);
    PrintTable(rows);
    if (options.timings) std::ranges::for_each(result["cycles"], PrintTimings);
  });
}

int RunTop(const AdminOptions& options) {
  const auto daemon = AdminClient::Connect(options.socket_dir);
  std::map<uint64_t, double> paused_before;
  double uptime_before = 0;
  for (uint32_t frame = 1;; ++frame) {
    const Json status = daemon->Status();
    Json tenants = daemon->Tenants()["tenants"];
    const double elapsed =
        status["uptime_ns"].get<double>() - std::exchange(uptime_before, status["uptime_ns"]);
    for (Json& tenant : tenants) {
      const double paused = tenant["paused_ns"];
      tenant["paused_percent"] =
          100 * (paused - std::exchange(paused_before[tenant["id"]], paused)) / elapsed;
    }
    std::stable_sort(tenants.begin(), tenants.end(), [](const Json& a, const Json& b) {
      return a["paused_percent"] > b["paused_percent"];
    });
    Print(options, {{"status", status}, {"tenants", tenants}}, [&] {
      std::cout << (isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[J" : frame > 1 ? "\n" : "");
      PrintStatus(status);
      std::vector<Row> rows = {TenantHeadings()};
      rows[0].insert(rows[0].begin() + 2, {"PAUSED", "NOW"});
      for (const Json& tenant : tenants) {
        Row& row = rows.emplace_back(TenantRow(tenant));
        row.insert(row.begin() + 2, {Fixed(tenant["paused_percent"], 1, "%"), Activity(tenant)});
      }
      std::cout << '\n';
      PrintTable(rows);
      std::ranges::for_each(tenants, PrintDetail);
    });
    if (frame == options.frames) return kExitOk;
    std::this_thread::sleep_for(std::chrono::duration<double>(options.interval_seconds));
  }
}

int RunTrace(const AdminOptions& options) {
  const Json trace =
      ChromeTrace(AdminClient::Connect(options.socket_dir)->Cycles(0, options.tenant)["cycles"]);
  std::ofstream file;
  if (!options.output.empty()) file.open(options.output);
  if (!((options.output.empty() ? std::cout : file) << trace << std::endl)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + options.output);
  }
  return kExitOk;
}

int RunEvict(const AdminOptions& options) {
  AdminClient::Connect(options.socket_dir)->Evict(options.tenant);
  return Print(options, {{"evicted", options.tenant}},
               [&] { std::cout << "Evicted tenant " << options.tenant << ".\n"; });
}

int RunDrain(const AdminOptions& options) {
  const Json result = AdminClient::Connect(options.socket_dir)->Drain(options.time_limit_seconds);
  return Print(options, result, [&] {
    std::cout << "Drained, with " << result["evicted"]
              << " tenants evicted. VMs mark locally until `gcoffload resume`.\n";
  });
}

int RunResume(const AdminOptions& options) {
  AdminClient::Connect(options.socket_dir)->Resume();
  return Print(options, {{"draining", false}}, [] { std::cout << "Taking cycles again.\n"; });
}

}  // namespace gcoffload::cli
