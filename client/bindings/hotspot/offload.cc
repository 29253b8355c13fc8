#include "client/bindings/hotspot/offload.h"

namespace gcoffload::hotspot {
namespace {

// A few objects may lead to most of the heap, or to nothing. So in later rounds each worker first
// scans a number of them itself, which grows fourfold until it dwarfs the cost of a round.
constexpr uint32_t kRoundsWithoutAllowance = 1;
constexpr uint64_t kFirstAllowance = 1024;
constexpr uint64_t kLargestAllowance = 65536;
// Mutators can keep a concurrent cycle supplied for ever.
constexpr uint32_t kMostRounds = 16;

// Mutators log an array again and again until it is marked, perhaps faster than a worker reads.
constexpr size_t kMostWithheld = 4096;

// Marks are what keeps repeats out of the log, so it can grow without end during a closure. It may
// take a share of the heap in use, as HotSpot's own tables do.
constexpr uint64_t kLeastLogAllowed = 32 << 20;
constexpr uint64_t kHeapBytesForEachLogged = 10;

constexpr size_t kObjectsChecked = 64;
constexpr size_t kStepObjects = 512;

uint64_t AllowanceAfter(uint32_t rounds) {
  if (rounds <= kRoundsWithoutAllowance) return 0;
  return std::min(kLargestAllowance, kFirstAllowance << 2 * (rounds - kRoundsWithoutAllowance - 1));
}

}  // namespace

bool Offload::Worker::Take(const ScanTable& table, Address original, Address object,
                           Address klass) noexcept {
  if (!offload->collector_.IsStrong(original)) {
    if (!offload->holds_weakly_marked_) return false;
    if (!weak_closure) weak_closure.emplace(table, original);
    return Attempt([&] { weakly_marked.push_back(object); }) == kNoReason;
  }
  if (!closure) closure.emplace(table, original);
  const bool only_scanned = offload->scene_.classes.IsOnlyScanned(klass);
  if (offload->import_.Covers(object)) return only_scanned;
  if (allowance > 0) {
    --allowance;
    return false;
  }
  return Attempt([&] {
           set_aside.push_back(object);
           if (!only_scanned) mirrors.push_back(object);
         }) == kNoReason;
}

size_t Offload::Worker::Withhold(Address reader, std::span<Address> entries) noexcept {
  if (!offload->diverted_) return entries.size();
  log_reader.emplace(reader);
  const auto withhold = [&](Address entry) {
    return withheld.size() < kMostWithheld && offload->IsLongUnmarkedArray(entry) &&
           Attempt([&] { withheld.push_back(entry); }) == kNoReason;
  };
  return entries.size() - std::ranges::remove_if(entries, withhold).size();
}

// It reads what HotSpot is about to, and in the same order, so it adds no miss.
bool Offload::IsLongUnmarkedArray(Address object) const {
  const size_t region = scene_.RegionOf(object);
  if (region >= scene_.regions.all.size() || object >= scene_.regions.all[region].limit)
    return false;
  return !scene_.bitmap->IsMarked(scene_.granules.Of(object)) &&
         scene_.classes.ReferenceArrayLength(object) >= kLongArray;
}

Offload::Offload(Scene& scene, DescribedHeap& described, const Terminator& terminator,
                 const Safepoints& safepoints, std::span<const ScanTable* const> tables)
    : scene_(scene),
      described_(described),
      terminator_(terminator),
      safepoints_(safepoints),
      tables_(tables),
      import_(scene),
      workers_(terminator.workers()),
      barrier_(terminator.workers()) {
  for (Worker& worker : workers_) worker.offload = this;
  Describe();
}

void Offload::Describe() {
  cycle_.emplace(described_, scene_.classes, collector_.traits(), scene_.regions);
  if (collector_.traits().concurrent()) snapshot_.emplace(scene_, *cycle_);
}

void Offload::Start(std::optional<Due> due, binding::Seconds patience) {
  patience_ = patience;
  cycle_->Prepare(due);
  Divert();
}

bool Offload::Resume(const Terminator& terminator) {
  if (reason_ != kNoReason || rounds_ >= kMostRounds || terminator.workers() != workers_.size()) {
    return false;
  }
  terminator_ = terminator;
  for (Worker& worker : workers_) worker.allowance = kLargestAllowance;
  Divert();
  return true;
}

void Offload::Divert() {
  for (const ScanTable* table : tables_) table->Divert();
  diverted_ = true;
}

void Offload::Stop() {
  for (const ScanTable* table : tables_) table->Restore();
  diverted_ = false;
  cycle_.reset();
}

Closure* Offload::ClosureOf(uint32_t worker) {
  return worker < workers_.size() && workers_[worker].closure ? &*workers_[worker].closure
                                                              : nullptr;
}

template <typename Function>
void Offload::InSteps(Function step) {
  const Safepoints::HeldOff held_off(safepoints_);
  while (!collector_.Superseded() && step()) held_off.Yield();
}

void Offload::Run(uint32_t id, const Collector::Work& work) noexcept {
  Worker& worker = workers_[id];
  const ScanListener::Scope listening(worker);
  if (id == 0) lap_ = Clock::now();
  work();
  for (gco_vm_phase scanned = GCO_VM_SCAN_ROOTS;; scanned = GCO_VM_SCAN_DEFERRED) {
    barrier_.arrive_and_wait();
    if (id == 0) {
      EndLap(scanned);
      step_ = Lead();
      lap_ = Clock::now();
    }
    barrier_.arrive_and_wait();
    if (step_ == Step::kEnd) return;
    if (step_ == Step::kImport) {
      if (worker.closure) InSteps([&] { return import_.CopySome(id, *worker.closure); });
      barrier_.arrive_and_wait();
      if (id == 0) EndLap(GCO_VM_IMPORT);
      if (worker.closure) InSteps([&] { return import_.HandOverSome(*worker.closure); });
    }
    ScanSetAside(worker);
    worker.allowance = AllowanceAfter(rounds_);
    collector_.Drain(id, terminator_, work);
  }
}

void Offload::EndLap(gco_vm_phase phase) {
  const Clock::time_point began = std::exchange(lap_, Clock::now());
  if (cycle_) Attempt([&] { cycle_->NoteTime(phase, lap_ - began); });
}

void Offload::ScanSetAside(Worker& worker) {
  const auto scan = [&](std::vector<Address>& objects, std::optional<Closure>& closure,
                        bool skips_covered) {
    InSteps([&] {
      for (size_t i = 0; i < kStepObjects && closure && !objects.empty(); ++i) {
        if (!skips_covered || !import_.Covers(objects.back())) closure->Scan(objects.back());
        objects.pop_back();
      }
      return !objects.empty();
    });
    objects.clear();
    objects.shrink_to_fit();  // or it would be freed in a pause
  };
  scan(worker.set_aside, worker.closure, step_ == Step::kImport);
  scan(worker.mirrors, worker.closure, false);
  if (step_ != Step::kImport) scan(worker.weakly_marked, worker.weak_closure, false);
  // HotSpot passes over those that have been imported.
  InSteps([&] {
    if (worker.log_reader) worker.log_reader->Read(worker.withheld);
    return false;
  });
  worker.withheld.clear();
}

Offload::Step Offload::Lead() {
  const auto is_done = [](const Worker& worker) {
    return worker.set_aside.empty() && worker.withheld.empty();
  };
  if (std::ranges::all_of(workers_, is_done)) {
    if (std::ranges::any_of(workers_, [](auto& worker) { return !worker.weakly_marked.empty(); })) {
      holds_weakly_marked_ = false;
      terminator_.Reset();
      return Step::kScanWeakly;
    }
    if (rounds_ == 0 && reason_ == kNoReason) {
      const bool stopped = collector_.Cancelled() || collector_.Superseded();
      reason_ = stopped ? kInterrupted : kSmallHeap;
    }
    Stop();
    return Step::kEnd;
  }
  terminator_.Reset();
  if (rounds_ < kMostRounds) {
    reason_ = Attempt([&] { RunClosure(); });
    if (reason_ == kNoReason) return Step::kImport;
  }
  Stop();
  return Step::kGiveBack;
}

// HotSpot has just marked these objects, which tests what was found of its bitmap and regions.
void Offload::CheckView() {
  Closure* any_closure = nullptr;
  Address highest = 0;
  for (Worker& worker : workers_) {
    const std::span<const Address> objects = worker.set_aside;
    if (objects.empty() || !worker.closure) continue;
    any_closure = &*worker.closure;
    highest = std::max(highest, std::ranges::max(objects));
    for (const Address object : objects.first(std::min(objects.size(), kObjectsChecked))) {
      Require(object < scene_.regions.all.at(scene_.RegionOf(object)).limit,
              "an object that needs a mark is past its region's limit");
      Require(scene_.bitmap->IsMarked(scene_.granules.Of(object)),
              "a marked object has no mark in the bitmap that was found");
    }
  }
  if (any_closure == nullptr || !collector_.FindLiveCounts(any_closure->address(), highest)) {
    throw Fallback{kSmallHeap};
  }
}

// When the heap fills, HotSpot finishes marking in a pause. Giving up would lose all that the
// closure has done, so waiting for it is the shorter pause.
bool Offload::MustGiveUp() {
  if (collector_.Superseded()) return true;
  if (!collector_.Cancelled()) return false;
  if (!cancelled_at_) cancelled_at_ = Clock::now();
  return Clock::now() - *cancelled_at_ >= patience_;
}

void Offload::RunClosure() {
  const bool begins_again = !cycle_;
  {
    const Safepoints::HeldOff held_off(safepoints_);
    if (MustGiveUp()) throw Fallback{kInterrupted};
    if (rounds_ == 0) CheckView();
    if (begins_again) Describe();
  }
  if (begins_again) {
    cycle_->Prepare();
    cycle_->Preset([&](uint64_t* marks) { import_.AddCoveredTo(marks); });
  }
  if (snapshot_) snapshot_->Preset(*cycle_);
  for (const Worker& worker : workers_) {
    cycle_->AddRoots(worker.set_aside);
    cycle_->AddRoots(worker.withheld);
  }
  const uint64_t most_logged =
      LogMeter::Bytes() +
      std::max(kLeastLogAllowed, scene_.regions.UsedBytes() / kHeapBytesForEachLogged);
  const Marked marked = cycle_->Close([&] {
    if (MustGiveUp()) throw Fallback{kInterrupted};
    if (LogMeter::Bytes() > most_logged) throw Fallback{kLogTooLong};
  });

  const Safepoints::HeldOff held_off(safepoints_);
  if (collector_.Superseded()) throw Fallback{kInterrupted};
  if (snapshot_) snapshot_->Check(marked, import_);
  import_.Begin(marked);
  ++rounds_;
}

}  // namespace gcoffload::hotspot
