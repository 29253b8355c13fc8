#include "client/bindings/hotspot/described_heap.h"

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

void DescribedHeap::Check(gco_status status) {
  if (status == GCO_OK) return;
  if (status == GCO_ERROR_NO_MEMORY) throw Fallback{kOutOfMemory};
  NoteUnserved(gco_last_error());
  throw Fallback{kUnreadableObject};
}

DescribedHeap::Description::Description(const binding::Settings& settings, uint64_t heaps_epoch)
    : member(settings, TheTally(), GCO_POLICY_ERROR), epoch(heaps_epoch) {
  if (member.heap() == nullptr) throw Fallback{kOutOfMemory};
}

std::shared_ptr<DescribedHeap::Description> DescribedHeap::TakeDescription() {
  std::shared_ptr<Description> kept = std::move(description_);
  if (kept && kept->member.IsUsable() && kept->epoch == heap_.epoch()) return kept;
  return std::make_shared<Description>(settings_, heap_.epoch());
}

Reason DescribedHeap::Release(Description& description) {
  owner_ = nullptr;
  const Reason reason = description.member.Release();
  daemon_cpu_ += description.member.DaemonCpu().count();
  gco_report report{sizeof report};
  tracking_.NoteCycle(gco_report_get(description.member.heap(), &report) == GCO_OK &&
                      report.engine == GCO_ENGINE_CUDA);
  return reason;
}

std::optional<Reason> DescribedHeap::GiveAccount() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || owner_ != nullptr) return std::nullopt;
  const Reason failure = Attempt([&] { (description_ = TakeDescription())->member.GiveAccount(); });
  return failure != kNoReason ? failure : description_->member.Absence();
}

void DescribedHeap::ProvideSpace(Description& description, const Classes& classes) {
  gco_heap* const heap = description.member.heap();
  const bool tracks = tracking_.IsWanted();
  if (description.space == nullptr) {
    const gco_encoding_desc encoding = classes.encoding();
    Check(gco_encoding_add(heap, &encoding, nullptr));
  } else if (tracks != description.tracks_writes) {
    Check(gco_space_destroy(description.space));
    description.in_use.clear();
  } else {
    return;
  }
  description.tracks_writes = tracks;
  if (!tracks) tracking_.RestoreHugePages();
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

// Only regions with objects count as in use, so the daemon never reads a hole.
void DescribedHeap::CommitUsed(Description& description, const Regions& regions) {
  gco_space* const space = description.space;
  std::vector<bool>& in_use = description.in_use;
  in_use.resize(regions.all.size());
  std::vector<bool> discarded(in_use.size());
  for (uint64_t offset = 0; offset < regions.Bytes(); offset += format::kChunkSize) {
    if (!heap_.TakeDiscarded(offset / format::kChunkSize)) continue;
    const uint64_t end = std::min(offset + format::kChunkSize, regions.Bytes());
    for (size_t i = offset >> regions.shift; i << regions.shift < end; ++i) {
      discarded[i] = true;
      in_use[i] = false;
    }
  }
  ForEachRun(
      regions, [&](size_t i) -> bool { return discarded[i]; },
      [&](Extent run) { Check(gco_space_decommit(space, &At(run.start), run.size)); });

  std::vector<bool> used(in_use.size());
  for (size_t i = 0; i < used.size(); ++i) {
    const Region& region = regions.all[i];
    used[i] = region.top > region.bottom;
    Require(!used[i] || heap_.IsInFile(&At(region.bottom), region.top - region.bottom),
            "a part of the heap was committed without the agent");
  }
  for (const bool now : {false, true}) {
    ForEachRun(
        regions, [&](size_t i) { return used[i] == now && in_use[i] != now; },
        [&](Extent run) {
          if (now && description.tracks_writes) tracking_.SplitHugePages(run);
          Check(gco_space_set_in_use(space, &At(run.start), run.size, now));
        });
  }
  in_use = std::move(used);
}

DaemonCycle::DaemonCycle(DescribedHeap& described, const Classes& classes,
                         const Collector::Traits& traits, const Regions& regions)
    : described_(described), concurrent_(traits.concurrent()) {
  const std::unique_lock lock(described.mutex_, kTakeOverWait);
  if (!lock) throw Fallback{kInterrupted};
  if (described.owner_ != nullptr) described.Release(*described.description_);
  {
    const JavaHeap::Lock unmoved(described.heap_);
    if (const Reason reason = described.heap_.Vouch()) throw Fallback{reason};
    // Taken out until it is up to date, so that a failure leaves none that is half changed.
    description_ = described.TakeDescription();
    described.ProvideSpace(*description_, classes);
    described.CommitUsed(*description_, regions);
  }
  heap_ = description_->member.heap();
  described.Check(description_->rows.Update(classes, heap_));
  gco_census_options census{.struct_size = sizeof census, .region_shift = regions.shift};
  if (traits.saves_headers) classes.MatchUnusualHeaders(census);
  described.Check(gco_census_request(heap_, &census));
  described.description_ = description_;
  described.owner_ = this;
}

DaemonCycle::~DaemonCycle() {
  const std::lock_guard lock(described_.mutex_);
  if (described_.owner_ == this) described_.Release(*description_);
}

std::unique_lock<std::timed_mutex> DaemonCycle::Lock() const {
  std::unique_lock lock(described_.mutex_);
  if (described_.owner_ != this) throw Fallback{kInterrupted};
  return lock;
}

void DaemonCycle::Check(gco_status status) {
  if (status != GCO_NOT_OFFLOADED) return described_.Check(status);
  throw Fallback{described_.Release(*description_)};
}

bool DaemonCycle::Describes(Address klass) const { return description_->rows.Has(klass); }

void DaemonCycle::Prepare(std::optional<Due> due) {
  const auto lock = Lock();
  const Clock::duration describing = Clock::now() - start_;
  gco_heap_maintain(heap_);
  if (due) gco_cycle_due(heap_, WholeMilliseconds(due->within), WholeMilliseconds(due->expected));
  Check(gco_prepare(heap_, concurrent_ ? GCO_CYCLE_CONCURRENT : 0));
  gco_note_time(heap_, GCO_VM_DESCRIBE, Nanoseconds(describing));
}

void DaemonCycle::NoteTime(gco_vm_phase phase, Clock::duration time) {
  const auto lock = Lock();
  gco_note_time(heap_, phase, Nanoseconds(time));
}

// A move empties the file under the daemon.
void DaemonCycle::CheckUnmoved() const {
  if (description_->epoch != described_.heap_.epoch()) throw Fallback{kNotShared};
}

gco_slots DaemonCycle::FindSlots(std::span<const uint8_t> targets, uint32_t region_shift) {
  const auto lock = Lock();
  const gco_slot_query query{.struct_size = sizeof query,
                             .base = &At(described_.jvm_.reserved().start),
                             .targets = targets.data(),
                             .region_count = targets.size(),
                             .region_shift = region_shift};
  gco_slots found{};
  Check(gco_pre_closure(heap_));
  Check(gco_find_slots(heap_, &query, &found));
  CheckUnmoved();
  return found;
}

void DaemonCycle::Preset(Extent extent) {
  const auto lock = Lock();
  Check(gco_space_preset_range(description_->space, &At(extent.start), extent.size));
}

void DaemonCycle::Preset(const std::function<void(uint64_t* marks)>& add) {
  const auto lock = Lock();
  add(gco_space_preset_marks(description_->space));
}

void DaemonCycle::AddRoots(std::span<const Address> roots) {
  const auto lock = Lock();
  gco_roots* const buffer = gco_roots_begin(heap_, 0);
  const gco_status status =
      gco_roots_add(buffer, reinterpret_cast<const void* const*>(roots.data()), roots.size());
  gco_roots_end(buffer);
  Check(status);
}

gco_status DaemonCycle::AwaitClosure(const std::function<void()>& while_waiting, gco_list& deferred,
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

Marked DaemonCycle::Close(const std::function<void()>& while_waiting) {
  auto lock = Lock();
  if (!std::exchange(has_closed_, true)) Check(gco_pre_closure(heap_));
  gco_list deferred{};
  Check(concurrent_ ? AwaitClosure(while_waiting, deferred, lock)
                    : gco_closure(heap_, 0, &deferred));
  gco_list dead{};
  Check(gco_post_closure(heap_, GCO_STRENGTH(Classes::kWeakStrength), &dead));
  CheckUnmoved();
  gco_census_result census{.struct_size = sizeof census};
  Check(gco_census_get(heap_, &census));
  Marked marked{.marks = description_->marks,
                .deferred = {deferred.items, deferred.count},
                .unsettled_references = {dead.items, dead.count},
                .regions = {census.regions, census.region_count},
                .unusual_headers = {census.matches, census.match_count}};
  for (const uint32_t row : std::span(census.rows, census.row_count)) {
    marked.classes.push_back(description_->rows.ClassOf(row));
  }
  return marked;
}

}  // namespace gcoffload::hotspot
