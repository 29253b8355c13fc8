#include "daemon/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <mutex>
#include <set>
#include <span>

#include "shm/fallback_names.h"
#include "shm/reason_name.h"
#include "shm/refusal.h"

namespace gcoffload::daemon {
namespace {

// VMs name their own reasons. Any more count as kOtherReason.
constexpr size_t kMostReasonLabels = 128;

using Buckets = prometheus::Histogram::BucketBoundaries;

Buckets SecondBuckets() {
  return {0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30};
}

double Seconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

using prometheus::MetricFamily;
using prometheus::MetricType;

void AddGauges(const v1::DaemonStatus& status, std::vector<MetricFamily>& families) {
  const auto add = [&](const std::string& name, const char* help, auto value,
                       std::vector<prometheus::ClientMetric::Label> labels = {}) {
    const prometheus::ClientMetric metric{.label = std::move(labels),
                                          .gauge = {static_cast<double>(value)}};
    families.push_back({"gcoffload_" + name, help, MetricType::Gauge, {metric}});
  };
  add("build_info", "Always 1; the labels give the daemon's versions.", 1,
      {{"version", status.version()}, {"format_version", std::to_string(status.format_version())}});
  add("tenants", "Connected tenants.", status.tenants());
  add("open_cycles", "Cycles between Prepare and Release.", status.open_cycles());
  add("max_open_cycles", "Open cycles at which Prepare is refused.", status.max_open_cycles());
  add("queue_depth", "Closures waiting or being marked.", status.queue_depth());
  add("draining", "1 while new cycles are refused.", status.draining());
  add("saved_cpu_seconds", "The connected VMs' estimates of the CPU time saved; may be negative.",
      status.saved_cpu_ms() / 1e3);
  const auto sum = [&](auto field) {
    uint64_t total = 0;
    for (const v1::DeviceStatus& device : status.devices()) total += (device.*field)();
    return total;
  };
  add("device_failed", "1 from a sticky error of any GPU until the restart.",
      sum(&v1::DeviceStatus::failed) != 0);
  add("device_memory_used_bytes", "Memory in use on all GPUs.", sum(&v1::DeviceStatus::used_bytes));
  add("device_memory_budget_bytes", "Memory allowed on all GPUs.",
      sum(&v1::DeviceStatus::budget_bytes));
}

// A series must exist before it first rises, or rate() misses that rise. So every reason has one.
MetricFamily RefusalsIn(const v1::DaemonStatus& status) {
  MetricFamily family{"gcoffload_refusals_total", "Connections and calls that the daemon refused.",
                      MetricType::Counter};
  for (const std::string reason : kRefusalNames) {
    const auto found = std::ranges::find(status.refusals(), reason, &v1::RefusalCount::reason);
    const uint64_t count = found != status.refusals().end() ? found->count() : 0;
    family.metric.push_back(
        {.label = {{"reason", reason}}, .counter = {static_cast<double>(count)}});
  }
  return family;
}

}  // namespace

struct Metrics::Families {
  template <typename Kind>
  prometheus::Family<Kind>& Add(prometheus::detail::Builder<Kind> builder, const std::string& name,
                                const char* help) {
    return builder.Name("gcoffload_" + name).Help(help).Register(registry);
  }

  void CountPhases(const google::protobuf::RepeatedPtrField<v1::PhaseTiming>& timings,
                   const char* engine) {
    for (const v1::PhaseTiming& timing : timings) {
      phases.Add({{"engine", engine}, {"phase", timing.name()}}, SecondBuckets())
          .Observe(Seconds(timing.wall_ns()));
      CountPhases(timing.phases(), engine);
    }
  }

  prometheus::Registry registry;
  prometheus::Family<prometheus::Histogram>& pauses =
      Add(prometheus::BuildHistogram(), "pause_seconds",
          "From Prepare to Release, with the VM stopped.");
  prometheus::Family<prometheus::Histogram>& concurrent_cycles =
      Add(prometheus::BuildHistogram(), "concurrent_cycle_seconds",
          "From Prepare to Release, with the VM running.");
  prometheus::Family<prometheus::Histogram>& phases =
      Add(prometheus::BuildHistogram(), "phase_seconds", "One phase's time in a cycle.");
  prometheus::Histogram& batch_sizes =
      Add(prometheus::BuildHistogram(), "batch_size", "The most tenants marked at once in a cycle.")
          .Add({}, Buckets{1, 2, 4, 8, 16, 32, 64});
  prometheus::Counter& uploaded =
      Add(prometheus::BuildCounter(), "uploaded_bytes_total", "Sent to the GPU.").Add({});
  prometheus::Counter& failed =
      Add(prometheus::BuildCounter(), "failed_cycles_total", "Failed or abandoned cycles.").Add({});
  prometheus::Family<prometheus::Counter>& fallbacks =
      Add(prometheus::BuildCounter(), "fallbacks_total", "Cycles that VMs marked by themselves.");
  std::mutex reasons_mutex;
  std::set<std::string> reasons;
};

Metrics::Metrics(bool wanted) : families_(wanted ? std::make_unique<Families>() : nullptr) {
  for (const char* reason : std::span(kFallbackNames).subspan(1)) CountFallbacks(reason, 0);
}

Metrics::~Metrics() = default;

std::string Metrics::Scrape(const v1::DaemonStatus& status) const {
  std::vector<MetricFamily> families = families_->registry.Collect();
  families.push_back(RefusalsIn(status));
  AddGauges(status, families);
  return prometheus::TextSerializer().Serialize(families);
}

void Metrics::CountCycle(const v1::CycleRecord& record) {
  if (families_ == nullptr) return;
  const v1::CycleReport& report = record.report();
  families_->uploaded.Increment(static_cast<double>(report.uploaded_bytes()));
  if (!record.error().empty()) return families_->failed.Increment();
  const char* const engine = report.engine() == v1::ENGINE_CUDA ? "cuda" : "cpu";
  (record.concurrent() ? families_->concurrent_cycles : families_->pauses)
      .Add({{"engine", engine}}, SecondBuckets())
      .Observe(Seconds(record.wall_ns()));
  families_->CountPhases(report.phases(), engine);
  if (report.batch_size() != 0) families_->batch_sizes.Observe(report.batch_size());
}

void Metrics::CountFallbacks(const std::string& reason, uint64_t cycles) {
  if (families_ == nullptr) return;
  const std::lock_guard lock(families_->reasons_mutex);
  if (families_->reasons.size() < kMostReasonLabels) families_->reasons.insert(reason);
  const std::string label = families_->reasons.contains(reason) ? reason : kOtherReason;
  families_->fallbacks.Add({{"reason", label}}).Increment(static_cast<double>(cycles));
}

}  // namespace gcoffload::daemon
