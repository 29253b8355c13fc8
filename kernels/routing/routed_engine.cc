#include "kernels/routing/routed_engine.h"

#include <cstdio>

#include "kernels/cuda/device_tracer.h"
#include "kernels/routing/upload_forecast.h"

namespace gcoffload::routing {
namespace {

double NanosecondsOf(Clock::duration time) { return static_cast<double>(Nanoseconds(time)); }

Clock::duration WorkersTime(const PhaseTimings& timings, Phase phase) {
  Clock::duration sum{};
  for (const WorkerTiming& worker : timings.workers(phase)) sum += worker.time;
  return sum;
}

}  // namespace

class RoutedEngine::RoutedTracer final : public Tracer {
 public:
  explicit RoutedTracer(RoutedEngine& engine) : engine_(engine), cpu_(engine.cpu_.NewCpuTracer()) {}
  ~RoutedTracer() override { engine_.placement_->GiveUp(seat_); }

  bool keeps_copies() const override { return forecast_.wants_writes(); }
  void NoteWrites(std::span<const AddressRange> writes) override {
    forecast_.NoteWrites(writes);
    if (gpu_ != nullptr) gpu_->NoteWrites(writes);
  }
  void ForgetWrites() override {
    if (gpu_ != nullptr) gpu_->ForgetWrites();
  }
  void ForgetMemory() override {
    cpu_->ForgetMemory();
    if (gpu_ != nullptr) gpu_->ForgetMemory();
  }
  void ForgetBitmaps() override {
    cpu_->ForgetBitmaps();
    if (gpu_ != nullptr) gpu_->ForgetBitmaps();
  }

  // A concurrent cycle says how much time it has only at its first closure, and has no pause for an
  // early upload to shorten.
  void Prepare(const Model& model) override {
    upload_bytes_ = forecast_.BeginCycle(model);
    route_ = {};
    awaits_route_ = model.view().concurrent;
    if (!awaits_route_) Choose(model, {upload_bytes_});
    if (gpu_ != nullptr && !may_use_gpu()) gpu_->SitOut(model);
    cpu_->Prepare(model);
  }

  Status Trace(Job& job) override {
    RouteIfAwaited(job);
    const Status status = Alternate(job);
    Explain(job);
    return status;
  }

  // It goes where a mark of this heap would, as that is where the heap is.
  Status FindSlots(Job& job, const SlotQuery& query, PageVector<VmAddress>& found) override {
    RouteIfAwaited(job);
    Status status = may_use_gpu() ? Note(gpu_->FindSlots(job, query, found)) : Status();
    if (status.ok() && !may_use_gpu()) {
      found.Clear();
      status = cpu_->FindSlots(job, query, found);
    }
    Explain(job);
    return status;
  }

  void Suspend() override {
    cpu_->Suspend();
    if (cost_.meant_for_gpu) Count(gpu_->Release());
  }

  void Resume(const Model& model, const SheetSet& marked) override {
    if (gpu_ != nullptr) may_use_gpu() ? gpu_->Resume(model, marked) : gpu_->SitOut(model);
  }

  void Release() override {
    cpu_->Release();
    if (cost_.meant_for_gpu) Count(gpu_->Release());
    engine_.placement_->EndCycle(seat_);
    forecast_.EndCycle(may_use_gpu());
    engine_.router_->Learn(std::exchange(cost_, {}), habits_);
  }

 private:
  bool may_use_gpu() const { return route_.engines != Route::kCpu; }

  void RouteIfAwaited(const Job& job) {
    if (!std::exchange(awaits_route_, false)) return;
    const std::chrono::duration<double, std::nano> left = job.due - Clock::now();
    Choose(job.model, {upload_bytes_, job.in_background, left.count()});
  }

  void Explain(Job& job) const {
    std::snprintf(job.stats.engine_reason, sizeof job.stats.engine_reason, "%s%s",
                  may_use_gpu() && !job.stats.used_gpu ? "too narrow for the GPU; " : "",
                  route_.reason.c_str());
  }

  void Choose(const Model& model, const Demand& demand) {
    route_ = engine_.router_->Choose(habits_, demand);
    if (may_use_gpu()) TakeSeat(model);
    cost_ = {.meant_for_gpu = may_use_gpu()};
    if (may_use_gpu()) gpu_->Prepare(model);
  }

  void TakeSeat(const Model& model) {
    const std::optional<size_t> before = seat_.device;
    engine_.placement_->BeginCycle(seat_, model.committed_bytes(),
                                   [&](size_t) { return !engine_.error_->happened(); });
    if (seat_.device != before) gpu_ = nullptr;  // first, as memory can be pinned only once
    if (!seat_.device) {
      route_ = {Route::kCpu, "no GPU works"};
    } else if (gpu_ == nullptr) {
      gpu_ = std::make_unique<cuda::DeviceTracer>(*engine_.schedulers_[*seat_.device]);
    }
  }

  // The width that sends a frontier to the GPU grows at each hand-over, so that one that hovers
  // there cannot bounce for long.
  Status Alternate(Job& job) {
    const cuda::Tuning& tuning = engine_.options_.tuning;
    size_t width = tuning.wide_entries;
    for (bool on_gpu = route_.engines == Route::kGpuThenCpu; may_use_gpu(); on_gpu = !on_gpu) {
      if (on_gpu) {
        GCO_RETURN_IF_ERROR(TraceOnGpu(job));
        if (!may_use_gpu()) break;
        if (job.frontier.empty()) {
          GCO_RETURN_IF_ERROR(job.ledger.NextRound(job.model.view(), job.frontier.roots));
        }
        if (job.frontier.empty()) return {};
      } else {
        GCO_RETURN_IF_ERROR(TraceOnCpu(job, width));
        width = std::min<size_t>(width * tuning.wide_growth, format::kAddressLimit);
        if (!job.frontier.empty()) continue;
        gpu_->NoteMarks(job);
        return {};
      }
    }
    return TraceOnCpu(job, SIZE_MAX);
  }

  Status TraceOnGpu(Job& job) {
    const uint64_t before = job.stats.marked_objects;
    const cuda::Stay stay = gpu_->Mark(job);
    cost_.gpu_objects += static_cast<double>(job.stats.marked_objects - before);
    cost_.gpu_ns += NanosecondsOf(stay.mark_time + stay.download_time);
    return Note(stay);
  }

  Status Note(const cuda::Stay& stay) {
    if (!stay.refusal.ok()) {
      route_ = {Route::kCpu, std::string("left the GPU: ") + stay.refusal.message()};
    }
    Count(stay.upload);
    return stay.status;
  }

  void Count(const cuda::Upload& upload) {
    cost_.uploaded_bytes += static_cast<double>(upload.bytes);
    cost_.staged_bytes += static_cast<double>(upload.staged_bytes);
    cost_.upload_ns += NanosecondsOf(upload.time);
    cost_.upload_core_ns += NanosecondsOf(upload.cpu_time);
    cost_.pinning_unfinished |= upload.pinning_unfinished;
  }

  Status TraceOnCpu(Job& job, size_t width) {
    const Phase phase = may_use_gpu() || job.stats.used_gpu ? Phase::kCpuTail : Phase::kMark;
    const uint64_t objects = job.stats.marked_objects;
    const Clock::time_point start = Clock::now();
    const Clock::duration worked = WorkersTime(job.timings, phase);
    job.published = false;
    const Status status = cpu_->TraceUntil(job, phase, width);
    cost_.cpu_objects += static_cast<double>(job.stats.marked_objects - objects);
    cost_.cpu_ns += NanosecondsOf(Clock::now() - start);
    cost_.cpu_core_ns += NanosecondsOf(WorkersTime(job.timings, phase) - worked);
    return status;
  }

  RoutedEngine& engine_;
  const std::unique_ptr<CpuTracer> cpu_;
  std::unique_ptr<cuda::DeviceTracer> gpu_;
  Placement::Seat seat_;
  UploadForecast forecast_{engine_.router_->starts_on_gpu(), engine_.options_.tuning.forget_cycles};
  uint64_t upload_bytes_ = 0;  // its answer for this cycle
  bool awaits_route_ = false;
  Habits habits_;
  Route route_;
  CycleCost cost_;
};

RoutedEngine::RoutedEngine(CpuEngine& cpu, std::unique_ptr<Router> router,
                           cuda::CudaOptions options)
    : cpu_(cpu), router_(std::move(router)), options_(std::move(options)) {}

RoutedEngine::~RoutedEngine() = default;

Status RoutedEngine::Start(cuda::Devices devices, const std::function<void()>& on_failure) {
  error_.emplace(on_failure);
  std::vector<uint64_t> budgets;
  for (std::unique_ptr<cuda::Device>& device : devices) {
    auto scheduler = std::make_unique<cuda::Scheduler>(std::move(device), options_, *error_);
    GCO_RETURN_IF_ERROR(scheduler->Start());
    budgets.push_back(scheduler->budget());
    schedulers_.push_back(std::move(scheduler));
  }
  placement_ = std::make_unique<Placement>(budgets, options_.tuning.move_cost);
  return {};
}

std::unique_ptr<Tracer> RoutedEngine::NewTracer() { return std::make_unique<RoutedTracer>(*this); }

std::vector<cuda::CudaStatus> RoutedEngine::status() const {
  std::vector<cuda::CudaStatus> status(schedulers_.size());
  std::ranges::transform(schedulers_, status.begin(), &cuda::Scheduler::status);
  return status;
}

}  // namespace gcoffload::routing
