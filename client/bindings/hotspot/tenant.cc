#include "client/bindings/hotspot/tenant.h"

#include "client/bindings/hotspot/fallback.h"

namespace gcoffload::hotspot {
namespace {

// How long a full collection waits for a concurrent cycle to come out of a call on the daemon.
constexpr std::chrono::milliseconds kTakeOverWait{20};
constexpr uint32_t kPollMs = 1;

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
  return reason;
}

void Tenant::GiveAccount() {
  if (!TheTally().HasNews()) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || owner_ != nullptr) return;
  Attempt([&] { (description_ = TakeDescription())->member.GiveAccount(); });
}

void Tenant::AddSpace(Description& description, const Classes& classes) {
  gco_heap* const heap = description.member.heap();
  const gco_space_desc space{.struct_size = sizeof space,
                             .flags = GCO_SPACE_LAZY_COMMIT,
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
  const gco_encoding_desc encoding = classes.encoding();
  Check(gco_encoding_add(heap, &encoding, nullptr));
}

// Only regions with objects count as committed, so the daemon never reads a hole.
void Tenant::CommitUsed(Description& description, const Regions& regions) {
  std::vector<bool>& committed = description.committed;
  committed.resize(regions.all.size());
  std::vector<bool> used(committed.size());
  std::vector<bool> stale = committed;
  std::vector<bool> remapped(DivideRoundingUp(regions.Bytes(), format::kChunkSize));
  for (size_t chunk = 0; chunk < remapped.size(); ++chunk) remapped[chunk] = heap_.TakeDiscarded(chunk);
  for (size_t i = 0; i < used.size(); ++i) {
    const Region& region = regions.all[i];
    used[i] = region.top > region.bottom;
    if (!used[i]) continue;
    Require(heap_.IsInFile(&At(region.bottom), region.top - region.bottom),
            "a part of the heap was committed without the agent");
    const auto chunk_at = [&](size_t index) { return (index << regions.shift) / format::kChunkSize; };
    const auto first = remapped.begin() + chunk_at(i);
    const auto end = std::max(first + 1, remapped.begin() + chunk_at(i + 1));
    if (std::find(first, end, true) == end) stale[i] = false;
  }
  ForEachRun(
      regions, [&](size_t i) -> bool { return stale[i]; },
      [&](Extent run) { Check(gco_space_decommit(description.space, &At(run.start), run.size)); });
  ForEachRun(
      regions, [&](size_t i) { return used[i] && (stale[i] || !committed[i]); },
      [&](Extent run) { Check(gco_space_commit(description.space, &At(run.start), run.size)); });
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
    if (description_->space == nullptr) tenant.AddSpace(*description_, classes);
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
