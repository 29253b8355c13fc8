#include "kernels/cuda/scheduler.h"

namespace gcoffload::cuda {
namespace {

// While an idle device waits for a full batch, it looks at its jobs this often.
constexpr auto kLookInterval = std::chrono::milliseconds(1);

uint64_t BudgetOf(const DeviceInfo& device, const CudaOptions& options) {
  if (options.memory_budget != 0) return options.memory_budget;
  return static_cast<uint64_t>(static_cast<double>(device.memory_bytes) * options.memory_share);
}

uint64_t RankOf(const Residence& residence, Priority priority) {
  if (priority == Priority::kLeastServed) return residence.work().state().rounds;
  return priority == Priority::kSmallest ? residence.visit()->job.model.committed_bytes() : 0;
}

}  // namespace

Scheduler::Scheduler(std::unique_ptr<Device> device, const CudaOptions& options, StickyError& error)
    : device_(std::move(device)),
      options_(options),
      error_(error),
      pool_{*device_, BudgetOf(device_->info(), options), [this] { return EvictOne(); }} {}

Status Scheduler::Start() {
  GCO_RETURN_IF_ERROR(link_.Create());
  GCO_RETURN_IF_ERROR(chain_.Create());
  if (options_.tuning.pin != 0) {
    TryPinningAHeap(pool_);
  } else {
    pool_.heap_pinning = {Code::kUnimplemented, "gpu-tuning has pin=0"};
  }
  const DeviceInfo& info = device_->info();
  status_ = {info.name, info.number, info.memory_bytes, pool_.budget};
  status_.staging_threads = options_.tuning.staging_threads;
  PublishStatus();
  thread_ = std::thread([this] {
    for (Deadline next = Deadline::max(); requests_.Run(next), !stopping_;) next = TakeTurn();
  });
  return {};
}

Scheduler::~Scheduler() {
  if (!thread_.joinable()) return;
  requests_.Post([this] { stopping_ = true; });
  thread_.join();
}

void Scheduler::Await(const std::function<void()>& request) {
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> finished = done->get_future();
  requests_.Post([&, done] {
    request();
    PublishStatus();
    done->set_value();
  });
  finished.wait();
}

Residence& Scheduler::Add() {
  auto* const added = new Residence(pool_, link_, options_.tuning);
  requests_.Post([this, added] { residences_.emplace_back(added); });
  return *added;
}

void Scheduler::Remove(Residence& residence) {
  Unpin(residence, Pins::kAll);
  Await(
      [&] { std::erase_if(residences_, [&](auto& other) { return other.get() == &residence; }); });
}

void Scheduler::Prepare(Residence& residence, const Model& model, Writes writes) {
  requests_.Post([this, &residence, &model, named = std::move(writes)] {
    std::ranges::stable_partition(residences_,
                                  [&](auto& other) { return other.get() != &residence; });
    Conclude(residence, error_.happened() ? error_.status() : residence.BeginCycle(model, named));
    ShowProgress();
  });
}

Stay Scheduler::Mark(Residence& residence, Visit& visit) {
  std::future<Stay> stay = visit.ended.get_future();
  requests_.Post([this, &residence, &visit] { Conclude(residence, residence.Join(visit)); });
  return stay.get();
}

Upload Scheduler::Release(Residence& residence, bool may_be_uploading) {
  const auto end_cycle = [this, &residence] {
    return residence.EndCycle(Clock::now() + std::chrono::seconds(options_.tuning.unpin_after_s));
  };
  Upload upload;
  may_be_uploading ? Await([&] { upload = end_cycle(); }) : requests_.Post(end_cycle);
  return upload;
}

// In steps, between which other tenants have their turns.
void Scheduler::Unpin(Residence& residence, Pins which) {
  for (bool more = true; more;) {
    Await([&] {
      residence.RetirePins(which);
      more = residence.TidySome();
    });
  }
}

CudaStatus Scheduler::status() const {
  const std::lock_guard lock(published_mutex_);
  CudaStatus status = published_;
  status.failure = error_.status().message();
  return status;
}

void Scheduler::PublishStatus() {
  status_.launches = chain_.launches();
  status_.pins = pool_.heap_pins;
  status_.used_bytes = pool_.used;
  status_.staging_reason = pool_.heap_pinning.message();
  status_.tenants = static_cast<uint32_t>(residences_.size());
  status_.resident_heaps = static_cast<uint32_t>(
      std::ranges::count_if(residences_, [](auto& each) { return each->heap().resident(); }));
  const std::lock_guard lock(published_mutex_);
  published_ = status_;
}

// Whatever the device completes is a job's own work or is ahead of it. A wedged device completes
// nothing, and this thread waits on it.
void Scheduler::ShowProgress() const {
  if (has_failed_) return;
  const Clock::time_point now = Clock::now();
  for (const auto& residence : residences_) {
    if (residence->visit() != nullptr) residence->visit()->job.control.ShowProgress(now);
  }
}

// Running out of something costs one tenant its cycle here. Any other error is everybody's.
void Scheduler::Conclude(Residence& residence, const Status& step) {
  if (!step.ok()) {
    if (step.code() == Code::kInternal) Fail(step);
    residence.TurnAway(step);
  }
  SeeOff(residence);
}

void Scheduler::Fail(const Status& why) {
  if (std::exchange(has_failed_, true)) return;
  error_.Set(why);
  for (const auto& residence : residences_) {
    residence->TurnAway(error_.status());
    residence->Evict();
    SeeOff(*residence);
  }
  PublishStatus();
}

void Scheduler::SeeOff(Residence& residence) {
  if (residence.ended_stay() == nullptr) return;
  status_.counts += residence.ended_stay()->counts;
  PublishStatus();
  residence.SeeOff();
}

bool Scheduler::EvictOne() {
  const auto idle = std::ranges::find_if(
      residences_, [](auto& each) { return !each->in_cycle() && each->heap().allocated(); });
  if (idle == residences_.end()) return false;
  (*idle)->Evict();
  ShowProgress();
  return true;
}

// Pinning takes longer than it saves in one upload, so it never runs beside anyone's cycle. All
// retired pins have gone by then.
bool Scheduler::PinOne() {
  return std::ranges::none_of(residences_, &Residence::in_cycle) &&
         std::ranges::any_of(residences_, [](auto& idle) { return idle->heap().PinOne(); });
}

bool Scheduler::TidyIdle(Deadline& wait_until) {
  const Clock::time_point now = Clock::now();
  for (const auto& residence : residences_) {
    // Pins hold on to pages that a VM gives back, and only its next cycle here would tell of that.
    if (residence->unpin_at() <= now) residence->RetirePins(Pins::kAll);
    if (!residence->in_cycle() && residence->TidySome()) return true;
    wait_until = std::min(wait_until, residence->unpin_at());
  }
  return false;
}

std::vector<Residence*> Scheduler::PickBatch(Deadline& wait_until) {
  const Clock::time_point now = Clock::now();
  std::vector<Residence*> ready;
  Deadline start_by = Deadline::max();
  for (const auto& residence : residences_) {
    const Visit* const visit = residence->visit();
    if (visit == nullptr) continue;
    if (const Status status = visit->job.control.Check(now); !status.ok()) {
      residence->Leave(status);
      SeeOff(*residence);
    } else if (!residence->uploading() && visit->query == nullptr) {
      ready.push_back(residence.get());
      const bool running = residence->work().state().rounds != 0;
      start_by = std::min(start_by, running ? now : visit->joined + options_.batch_delay);
    }
  }
  if (!ready.empty() && ready.size() < options_.max_batch && now < start_by) {
    ShowProgress();  // the operator asked for this wait
    wait_until = std::min(start_by, now + kLookInterval);
    return {};
  }
  std::ranges::sort(ready, {}, [&](const Residence* residence) {
    return std::pair(RankOf(*residence, options_.priority), residence->visit()->joined);
  });
  ready.resize(std::min<size_t>(ready.size(), options_.max_batch));
  return ready;
}

Residence* Scheduler::PickUploader() const {
  Residence* next = nullptr;
  for (const auto& residence : residences_) {
    if (residence->uploading() && (!next || residence->last_upload() < next->last_upload())) {
      next = residence.get();
    }
  }
  return next;
}

void Scheduler::UploadSlice(Residence& residence) {
  Conclude(residence, residence.UploadSlice());
  ShowProgress();
}

Deadline Scheduler::TakeTurn() {
  if (error_.happened()) Fail(error_.status());
  for (const auto& residence : residences_) {
    const Visit* const visit = residence->visit();
    if (visit == nullptr || visit->query == nullptr || residence->uploading()) continue;
    Conclude(*residence, residence->Search());
    ShowProgress();
  }
  Deadline next = Deadline::max();
  if (const std::vector<Residence*> batch = PickBatch(next); !batch.empty()) {
    if (const Status status = RunChain(batch); !status.ok()) Fail(status);
  } else if (Residence* const uploader = PickUploader()) {
    UploadSlice(*uploader);
  } else if (TidyIdle(next) || PinOne()) {
    PublishStatus();
  } else {
    return next;
  }
  return {};
}

Status Scheduler::RunChain(std::span<Residence* const> batch) {
  std::vector<const DeviceJob*> jobs;
  for (const Residence* residence : batch) {
    jobs.push_back(&residence->work());
    CycleStats& stats = residence->visit()->job.stats;
    stats.batch_size = std::max(stats.batch_size, static_cast<uint32_t>(batch.size()));
  }
  const Clock::time_point start = Clock::now();
  GCO_RETURN_IF_ERROR(chain_.Start(jobs));
  while (Residence* const uploader = PickUploader()) {
    UploadSlice(*uploader);
    if (chain_.ended()) break;
  }
  GCO_RETURN_IF_ERROR(chain_.Wait());
  const Clock::duration time = Clock::now() - start;
  for (size_t i = 0; i < batch.size() && !has_failed_; ++i) {
    ShowProgress();
    Conclude(*batch[i], batch[i]->TakeReport(chain_.report(i), time));
  }
  return {};
}

}  // namespace gcoffload::cuda
