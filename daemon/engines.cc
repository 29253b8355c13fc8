#include "daemon/engines.h"

#include <cstdio>

#include "kernels/cpu/loop_choice.h"

namespace gcoffload::daemon {
namespace {

constexpr char kSetToCpu[] = "the engine is set to cpu";

// Says why each cycle ran on the CPU.
class CpuOnlyTracer final : public Tracer {
 public:
  CpuOnlyTracer(std::unique_ptr<Tracer> cpu, const char* reason)
      : cpu_(std::move(cpu)), reason_(reason) {}

  Status Trace(Job& job) override { return cpu_->Trace(Explained(job)); }
  Status FindSlots(Job& job, const SlotQuery& query, PageVector<VmAddress>& found) override {
    return cpu_->FindSlots(Explained(job), query, found);
  }
  void Prepare(const Model& model) override { cpu_->Prepare(model); }
  void Suspend() override { cpu_->Suspend(); }
  void Release() override { cpu_->Release(); }
  void ForgetMemory() override { cpu_->ForgetMemory(); }

 private:
  Job& Explained(Job& job) const {
    std::snprintf(job.stats.engine_reason, sizeof job.stats.engine_reason, "%s", reason_);
    return job;
  }

  const std::unique_ptr<Tracer> cpu_;
  const char* const reason_;
};

std::unique_ptr<routing::Router> RouterFor(const Options& options) {
  if (options.engine == "cuda") return std::make_unique<routing::GpuRouter>();
  return std::make_unique<routing::CostRouter>(options.cuda.tuning);
}

std::string UploadOf(const cuda::CudaStatus& gpu) {
  if (gpu.staging_reason.empty()) return "from pinned memory";
  return "staged on " + std::to_string(gpu.staging_threads) +
         (gpu.staging_threads == 1 ? " thread: " : " threads: ") + gpu.staging_reason;
}

void DescribeDevice(const cuda::CudaStatus& gpu, v1::DeviceStatus& device) {
  device.set_name(gpu.device_name);
  device.set_number(gpu.device_number);
  device.set_memory_bytes(gpu.memory_bytes);
  device.set_budget_bytes(gpu.budget_bytes);
  device.set_used_bytes(gpu.used_bytes);
  device.set_tenants(gpu.tenants);
  device.set_resident_heaps(gpu.resident_heaps);
  device.set_launches(gpu.launches);
  device.set_pins(gpu.pins);
  device.set_upload(UploadOf(gpu));
  device.set_failed(!gpu.failure.empty());
  device.set_failure(gpu.failure);
}

}  // namespace

Engines::Engines(const Options& options, const cuda::DeviceOpener& open,
                 const std::function<void()>& on_failure)
    : setting_(options.engine), cpu_(options.threads) {
  for (const Loop loop : {Loop::kScalar, Loop::kAvx2}) {
    if (options.cpu_loop == NameOf(loop)) ChooseLoop(loop);
  }
  if (setting_ == "cpu") {
    gpu_unused_reason_ = kSetToCpu;
    return;
  }
  auto routed = std::make_unique<routing::RoutedEngine>(cpu_, RouterFor(options), options.cuda);
  cuda::Devices devices;
  Status status = open(options.cuda.devices, devices);
  if (status.ok()) status = routed->Start(std::move(devices), on_failure);
  if (status.ok()) {
    routed_ = std::move(routed);
    return;
  }
  gpu_unused_reason_ = status.message();
  if (setting_ == "cuda") {
    throw std::runtime_error("--engine cuda needs a GPU: " + gpu_unused_reason_);
  }
}

std::unique_ptr<Tracer> Engines::NewTracer() {
  if (routed_ != nullptr) return routed_->NewTracer();
  return std::make_unique<CpuOnlyTracer>(cpu_.NewTracer(),
                                         setting_ == "cpu" ? kSetToCpu : "no GPU in use");
}

void Engines::Describe(v1::DaemonStatus& status) const {
  status.set_engine(setting_);
  status.set_cpu_threads(cpu_.workers());
  status.add_engines(v1::ENGINE_CPU);
  status.set_gpu_unused_reason(gpu_unused_reason_);
  if (routed_ == nullptr) return;
  for (const cuda::CudaStatus& gpu : routed_->status()) DescribeDevice(gpu, *status.add_devices());
  const auto working = std::ranges::find(status.devices(), false, &v1::DeviceStatus::failed);
  const bool any_works = working != status.devices().end();
  status.set_gpu_unused_reason(any_works ? "" : status.devices(0).failure());
  if (any_works) status.add_engines(v1::ENGINE_CUDA);
}

}  // namespace gcoffload::daemon
