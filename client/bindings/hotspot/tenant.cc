#include "client/bindings/hotspot/tenant.h"

#include "client/bindings/common/sandbox.h"
#include "client/bindings/common/system_calls.h"
#include "client/bindings/hotspot/fallback.h"

namespace gcoffload::hotspot {
namespace {

// How long a full collection waits for a concurrent cycle to come out of a call on the daemon.
constexpr std::chrono::milliseconds kTakeOverWait{20};
constexpr uint32_t kPollMs = 1;
// Tracking outlasts a cycle on a GPU by this many, as starting again costs a whole upload, and
// Shenandoah's reruns may be too small for one.
constexpr uint32_t kCyclesTracked = 8;

uint32_t WholeMilliseconds(binding::Seconds time) {
  return static_cast<uint32_t>(std::clamp(time.count() * 1000, 1.0, double{UINT32_MAX}));
}

// Calls visit(extent) for each run of adjacent regions that `wanted` accepts.
template <typename Wanted, typename Visit>
void ForEachRun(const Regions& regions, Wanted wanted, Visit visit) {
  for (size_t first = 0; first < regions.all.size(); ++first) {
    size_t end = first;
    while (end < regions.all.size() && wanted(end)) ++end;
    if (end > first) visit(Extent{regions.all[first].bottom, (end - first) << regions.shift});
    first = end;
  }
}

}  // namespace

void Tenant::Check(gco_status status) {
  if (status == GCO_OK) return;
  if (status == GCO_ERROR_NO_MEMORY) throw Fallback{kOutOfMemory};
  NoteUnserved(gco_last_error());
  throw Fallback{kUnreadableObject};
}

Tenant::Description::Description(const binding::Settings& settings, uint64_t heaps_epoch)
    : member(settings, TheTally(), GCO_POLICY_ERROR), epoch(heaps_epoch) {
  if (member.heap() == nullptr) throw Fallback{kOutOfMemory};
}

std::shared_ptr<Tenant::Description> Tenant::TakeDescription() {
  std::shared_ptr<Description> kept = std::move(description_);
  if (kept && kept->member.IsUsable() && kept->epoch == heap_.epoch()) return kept;
  return std::make_shared<Description>(settings_, heap_.epoch());
}

Reason Tenant::Release(Description& description) {
  owner_ = nullptr;
  const Reason reason = description.member.Release();
  daemon_cpu_ += description.member.DaemonCpu().count();
  gco_report report{sizeof report};
  if (gco_report_get(description.member.heap(), &report) == GCO_OK &&
      report.engine == GCO_ENGINE_CUDA) {
    cycles_to_track_ = kCyclesTracked;
  } else if (cycles_to_track_ != 0) {
    --cycles_to_track_;
  }
  return reason;
}

std::optional<Reason> Tenant::GiveAccount() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || owner_ != nullptr) return std::nullopt;
  const Reason failure = Attempt([&] { (description_ = TakeDescription())->member.GiveAccount(); });
  return failure != kNoReason ? failure : description_->member.Absence();
}

// Tracking keeps the heap on a GPU, and costs the program a fault for each page that it writes.
bool Tenant::WantsTracking() {
  if (cycles_to_track_ == 0 || !binding::SandboxAllows(binding::Need::kTrackingWrites))
    return false;
  if (!kernel_tracks_) kernel_tracks_ = gco_tracking_check() == GCO_OK;
  return *kernel_tracks_;
}

void Tenant::ProvideSpace(Description& description, const Classes& classes) {
  gco_heap* const heap = description.member.heap();
  const bool tracks = WantsTracking();
  if (description.space == nullptr) {
    const gco_encoding_desc encoding = classes.encoding();
    Check(gco_encoding_add(heap, &encoding, nullptr));
  } else if (tracks != description.tracks_writes) {
    Check(gco_space_destroy(description.space));
    description.committed.clear();
  } else {
    return;
  }
  description.tracks_writes = tracks;
  if (!tracks) RestoreHugePages();
  const gco_space_desc space{
      .struct_size = sizeof space,
      .flags = GCO_SPACE_LAZY_COMMIT | (tracks ? uint32_t{GCO_SPACE_TRACK_WRITES} : 0U),
      .memory = GCO_MEMORY_BORROWED,
      .address = &At(jvm_.reserved().start),
      .size = jvm_.reserved().size,
      .fd = heap_.file().descriptor().get(),
      .granule = 1U << jvm_.granule_shift(),
      .key = classes.key()};
  Check(gco_space_create(heap, &space, &description.space));
  gco_space_info info{.struct_size = sizeof info};
  Check(gco_space_info_get(description.space, &info));
  description.marks = info.marks;
}

// The kernel tracks a huge page as one. Dropping its entry loses no bytes, and it stays huge for
// the daemon.
void Tenant::SplitHugePages(Extent extent) {
  const Extent reserved = jvm_.reserved();
  split_.resize(DivideRoundingUp(reserved.size, format::kChunkSize));
  kernel::Advise(&At(extent.start), extent.size, MADV_NOHUGEPAGE);
  for (size_t chunk = (extent.start - reserved.start) / format::kChunkSize;
       reserved.start + chunk * format::kChunkSize < extent.end(); ++chunk) {
    split_[chunk] = true;
    if (!heap_.IsHuge(chunk)) continue;
    kernel::Advise(&At(reserved.start + chunk * format::kChunkSize), format::kChunkSize,
                   MADV_DONTNEED);
  }
}

void Tenant::RestoreHugePages() {
  const Extent reserved = jvm_.reserved();
  for (size_t chunk = 0; chunk < split_.size(); ++chunk) {
    if (!split_[chunk]) continue;
    const uint64_t offset = chunk * format::kChunkSize;
    kernel::Advise(&At(reserved.start + offset),
                   std::min(format::kChunkSize, reserved.size - offset), MADV_HUGEPAGE);
    if (heap_.IsHuge(chunk)) heap_.MakeHuge(chunk);
  }
  split_.clear();
}

// Only regions with objects count as committed, so the daemon never reads a hole.
void Tenant::CommitUsed(Description& description, const Regions& regions) {
  std::vector<bool>& committed = description.committed;
  committed.resize(regions.all.size());
  std::vector<bool> used(committed.size());
  std::vector<bool> stale = committed;
  std::vector<bool> remapped(DivideRoundingUp(regions.Bytes(), format::kChunkSize));
  for (size_t chunk = 0; chunk < remapped.size(); ++chunk)
    remapped[chunk] = heap_.TakeDiscarded(chunk);
  for (size_t i = 0; i < used.size(); ++i) {
    const Region& region = regions.all[i];
    used[i] = region.top > region.bottom;
    if (!used[i]) continue;
    Require(heap_.IsInFile(&At(region.bottom), region.top - region.bottom),
            "a part of the heap was committed without the agent");
    const auto chunk_at = [&](size_t index) {
      return (index << regions.shift) / format::kChunkSize;
    };
    const auto first = remapped.begin() + chunk_at(i);
    const auto end = std::max(first + 1, remapped.begin() + chunk_at(i + 1));
    if (std::find(first, end, true) == end) stale[i] = false;
  }
  ForEachRun(
      regions, [&](size_t i) -> bool { return stale[i]; },
      [&](Extent run) { Check(gco_space_decommit(description.space, &At(run.start), run.size)); });
  ForEachRun(
      regions, [&](size_t i) { return used[i] && (stale[i] || !committed[i]); },
      [&](Extent run) {
        if (description.tracks_writes) SplitHugePages(run);
        Check(gco_space_commit(description.space, &At(run.start), run.size));
      });
  committed = std::move(used);
}

Tenant::Cycle::Cycle(Tenant& tenant, const Classes& classes, const Collector::Traits& traits,
                     const Regions& regions)
    : tenant_(tenant), concurrent_(traits.concurrent()) {
  const std::unique_lock lock(tenant.mutex_, kTakeOverWait);
  if (!lock) throw Fallback{kInterrupted};
  if (tenant.owner_ != nullptr) tenant.Release(*tenant.description_);
  {
    const JavaHeap::Lock unmoved(tenant.heap_);
    if (const Reason reason = tenant.heap_.Vouch()) throw Fallback{reason};
    // Taken out until it is up to date, so that a failure leaves none that is half changed.
    description_ = tenant.TakeDescription();
    tenant.ProvideSpace(*description_, classes);
    tenant.CommitUsed(*description_, regions);
  }
  heap_ = description_->member.heap();
  tenant.Check(description_->rows.Update(classes, heap_));
  gco_census_options census{.struct_size = sizeof census, .region_shift = regions.shift};
  if (traits.saves_headers) classes.MatchUnusualHeaders(census);
  tenant.Check(gco_census_request(heap_, &census));
  tenant.description_ = description_;
  tenant.owner_ = this;
}

Tenant::Cycle::~Cycle() {
  const std::lock_guard lock(tenant_.mutex_);
  if (tenant_.owner_ == this) tenant_.Release(*description_);
}

std::unique_lock<std::timed_mutex> Tenant::Cycle::Lock() const {
  std::unique_lock lock(tenant_.mutex_);
  if (tenant_.owner_ != this) throw Fallback{kInterrupted};
  return lock;
}

void Tenant::Cycle::Check(gco_status status) {
  if (status != GCO_NOT_OFFLOADED) return tenant_.Check(status);
  throw Fallback{tenant_.Release(*description_)};
}

bool Tenant::Cycle::Describes(Address klass) const { return description_->rows.Has(klass); }

void Tenant::Cycle::Prepare(std::optional<Due> due) {
  const auto lock = Lock();
  gco_heap_maintain(heap_);
  if (due) gco_cycle_due(heap_, WholeMilliseconds(due->within), WholeMilliseconds(due->expected));
  Check(gco_prepare(heap_, concurrent_ ? GCO_CYCLE_CONCURRENT : 0));
}

void Tenant::Cycle::Preset(Extent extent) {
  const auto lock = Lock();
  Check(gco_space_preset_range(description_->space, &At(extent.start), extent.size));
}

void Tenant::Cycle::Preset(const std::function<void(uint64_t* marks)>& add) {
  const auto lock = Lock();
  add(gco_space_preset_marks(description_->space));
}

void Tenant::Cycle::AddRoots(std::span<const Address> roots) {
  const auto lock = Lock();
  gco_roots* const buffer = gco_roots_begin(heap_, 0);
  const gco_status status =
      gco_roots_add(buffer, reinterpret_cast<const void* const*>(roots.data()), roots.size());
  gco_roots_end(buffer);
  Check(status);
}

gco_status Tenant::Cycle::AwaitClosure(const std::function<void()>& while_waiting,
                                       gco_list& deferred,
                                       std::unique_lock<std::timed_mutex>& lock) {
  Check(gco_closure_start(heap_, 0));
  for (;;) {
    lock.unlock();
    gco_closure_wait(heap_, kPollMs);
    lock = Lock();
    const gco_status status = gco_closure_poll(heap_, &deferred);
    if (status != GCO_PENDING) return status;
    while_waiting();
  }
}

Marked Tenant::Cycle::Close(const std::function<void()>& while_waiting) {
  auto lock = Lock();
  if (!std::exchange(has_closed_, true)) Check(gco_pre_closure(heap_));
  gco_list deferred{};
  Check(concurrent_ ? AwaitClosure(while_waiting, deferred, lock)
                    : gco_closure(heap_, 0, &deferred));
  // A move empties the file under the daemon.
  if (description_->epoch != tenant_.heap_.epoch()) throw Fallback{kNotShared};
  gco_census_result census{.struct_size = sizeof census};
  Check(gco_census_get(heap_, &census));
  Marked marked{.marks = description_->marks,
                .deferred = {deferred.items, deferred.count},
                .regions = {census.regions, census.region_count},
                .unusual_headers = {census.matches, census.match_count}};
  for (const uint32_t row : std::span(census.rows, census.row_count)) {
    marked.classes.push_back(description_->rows.ClassOf(row));
  }
  return marked;
}

}  // namespace gcoffload::hotspot
