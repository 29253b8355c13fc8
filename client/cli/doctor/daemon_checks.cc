#include <sys/socket.h>

#include "client/cli/admin_client.h"
#include "client/cli/doctor/checks.h"
#include "client/cli/exit_code.h"
#include "client/cli/table.h"
#include "client/replay/replay_heap.h"
#include "client/replay/shape_workload.h"
#include "shm/sockets.h"

namespace gcoffload::cli::doctor {
namespace {

// 16 MiB: the smallest heap that a VM offloads by default.
constexpr uint32_t kTrialNodes = 1 << 19;
// As long as the shipped alerts look back.
constexpr double kRecentNs = 600e9;

constexpr char kSeeTheLog[] = "see the daemon's log: journalctl -u gcoffloadd";

Finding JudgeRefusals(const Json& refusals) {
  const std::string reason = refusals["reason"];
  Finding finding{"refusals", Level::kProblem, DescribeRefusals(refusals),
                  "raise " + reason + " in the daemon's settings, and restart it"};
  if (reason == "version") finding.remedy = "run one release on both sides, and restart them";
  if (reason == "late") finding.remedy = "give the daemon more threads, or that VM a larger heap";
  if (reason == "descriptors") finding.remedy = "raise the daemon's LimitNOFILE or ulimit -n";
  if (reason == "resources")
    finding.remedy = "give the daemon more memory, or see what the VM asks for";
  if (reason == "invalid") finding.remedy = "the fault is in that program";
  // A burst passes, and one program's mistake harms no other.
  if (reason == "max-queue" || reason == "late" || reason == "invalid")
    finding.level = Level::kWarning;
  // A drain that goes on has its own finding.
  if (reason == "draining" || refusals["last_age_ns"] > kRecentNs) {
    finding.level = Level::kNote;
    finding.remedy = "";
  }
  return finding;
}

GpuUse CheckGpus(const Json& status, Findings& findings) {
  if (status["engine"] == "cpu") {
    findings.push_back({"gpu", Level::kOk, "not wanted, as the engine is set to cpu"});
    return GpuUse::kUnwanted;
  }
  if (status["devices"].empty()) {
    findings.push_back(
        {"gpu", Level::kWarning, "not in use: " + status["gpu_unused_reason"].get<std::string>(),
         "with a GPU, check nvidia-smi and restart the daemon; without, set engine = cpu"});
    return GpuUse::kWanted;
  }
  for (const Json& device : status["devices"]) {
    const std::string name =
        device["name"].get<std::string>() + " (device " + device["number"].dump() + ")";
    findings.push_back(
        device["failed"] ? Finding{"gpu", Level::kWarning,
                                   name + " has failed: " + device["failure"].get<std::string>(),
                                   "check nvidia-smi, and restart the daemon"}
                         : Finding{"gpu", Level::kOk,
                                   name + "; heaps go up " + device["upload"].get<std::string>()});
  }
  return GpuUse::kInUse;
}

std::string RemedyFor(uint32_t fallback) {
  switch (fallback) {
    case GCO_FALLBACK_NO_SHARED_MEMORY:
    case GCO_FALLBACK_NOT_SHARED:
    case GCO_FALLBACK_DESCRIPTOR_LIMIT:
    case GCO_FALLBACK_ADDRESS_SPACE_LIMIT:
    case GCO_FALLBACK_FILE_SIZE_LIMIT:
      return SharedMemoryRemedy();
    case GCO_FALLBACK_VERSION:
      return "install the same release of the daemon and the library, and restart the daemon";
    case GCO_FALLBACK_REFUSED:
      return "raise the limit that is named, or end a drain with gcoffload resume";
    default:
      return kSeeTheLog;
  }
}

}  // namespace

Finding CheckSockets(const std::string& socket_dir) {
  Descriptor socket;
  const Status status = ConnectSocket(socket_dir.c_str(), kCollectorSocket, SOCK_STREAM, socket);
  if (status.ok())
    return {"sockets", Level::kOk, "this user can reach the daemon in " + socket_dir};
  const bool forbidden = errno == EACCES;
  return {"sockets", Level::kProblem, status.message(),
          forbidden ? "join the daemon's group: usermod -aG gcoffload USER, and log in again"
                    : "systemctl start gcoffloadd, or name its directory with --socket-dir"};
}

GpuUse CheckDaemon(const std::string& socket_dir, Findings& findings) {
  Json status;
  try {
    status = AdminClient::Connect(socket_dir)->Status();
  } catch (const CommandError& error) {
    findings.push_back({"admin", Level::kWarning, error.what(),
                        "offloading does not need it, but refusals and the GPU go unchecked"});
    return GpuUse::kUnknown;
  }
  const std::string version = status["version"];
  findings.push_back(
      version == GCOFFLOAD_VERSION
          ? Finding{"version", Level::kOk, "the daemon and this command are both " + version}
          : Finding{"version", Level::kWarning,
                    "the daemon is " + version + ", this command " GCOFFLOAD_VERSION,
                    "systemctl restart gcoffloadd"});
  if (status["draining"]) {
    findings.push_back({"daemon", Level::kProblem, "it is draining", "gcoffload resume"});
  }
  std::ranges::transform(status["refusals"], std::back_inserter(findings), JudgeRefusals);
  return CheckGpus(status, findings);
}

Finding TryCycle(const std::string& socket_dir) try {
  const replay::ShapeWorkload tree("tree", kTrialNodes);
  replay::ReplayHeap heap(tree, {.struct_size = sizeof(gco_heap_options),
                                 .flags = GCO_HEAP_ALWAYS_OFFLOAD | GCO_HEAP_VERIFIABLE,
                                 .name = "gcoffload doctor",
                                 .socket_dir = socket_dir.c_str(),
                                 .stall_ms = 5000,
                                 .budget_ms = 30'000});
  const gco_report report = heap.Collect();
  const std::string what = "a heap of " + Size(static_cast<double>(tree.bytes()));
  if (report.fallback != GCO_FALLBACK_NONE) {
    return {
        "cycle", Level::kProblem,
        what + " was not offloaded (" + gco_fallback_name(report.fallback) + "): " + report.reason,
        RemedyFor(report.fallback)};
  }
  gco::Check(gco_verify(heap.heap().get()));
  return {"cycle", Level::kOk,
          what + " was marked rightly by the " + gco_engine_name(report.engine) + " engine, in " +
              Duration(static_cast<double>(report.pause_ns))};
} catch (const gco::Error& error) {
  if (error.status() == GCO_ERROR_VERIFY) {
    return {"cycle", Level::kProblem, std::string("the daemon's marks are wrong: ") + error.what(),
            "gcoffload drain, and report this"};
  }
  return {"cycle", Level::kProblem, std::string("no heap can be made: ") + error.what(),
          SharedMemoryRemedy()};
}

}  // namespace gcoffload::cli::doctor
