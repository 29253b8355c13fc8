#include "client/bindings/hotspot/collectors/shenandoah/reference_update.h"

#include "client/bindings/common/sandbox.h"

namespace gcoffload::hotspot {
namespace {

using namespace std::chrono_literals;
using Use = ShenandoahHeap::Use;

constexpr char kClosure[] = "31ShenandoahConcUpdateRefsClosure";

// What an offloaded update is expected to take until one has been timed.
constexpr binding::Seconds kCycleTime = 2ms;
constexpr binding::Seconds kSearchedByteTime = 0.1ns;
constexpr binding::Seconds kWalkedByteTime = 0.2ns;

// Slots. A safepoint waits for one step.
constexpr size_t kStep = 2048;
constexpr size_t kAhead = 16;

}  // namespace

ReferenceUpdate::ReferenceUpdate(Common& common, ShenandoahHeap& heap,
                                 const Collector::Traits& traits)
    : common_(common),
      heap_(heap),
      traits_(traits),
      safepoints_(common.jvm.libjvm()),
      vtable_(reinterpret_cast<Address>(
          common.jvm.libjvm().Get(std::string("_ZTV") + kClosure).slots().data())),
      do_oop_(common.jvm.libjvm().Function<void(const Address*, void*)>(
          std::string("_ZN") + kClosure +
          (common.jvm.Flag("UseCompressedOops") ? "6do_oopEP9narrowOop" : "6do_oopEPP7oopDesc"))) {}

TaskHook ReferenceUpdate::Hook() {
  return {common_.jvm.libjvm(), "28ShenandoahUpdateHeapRefsTaskILb1EE",
          [this](Address, uint32_t, const Collector::Work& work) { Work(work); }};
}

void ReferenceUpdate::Work(const Collector::Work& work) {
  const Clock::duration cpu_before = CpuTime();
  pass_.Attend([&](Pass& pass) { Begin(pass); },
               [&](Pass& pass) {
                 TakePart(pass);
                 work();
                 pass.cpu_seconds += binding::Seconds(CpuTime() - cpu_before).count();
               },
               [&](Pass& pass) { End(pass); });
}

void ReferenceUpdate::Begin(Pass& pass) {
  // A mark finds the classes, unless the heap is too small or cannot be served.
  if (!is_due_.exchange(false) || !common_.classes || layout_is_unknown_) return;
  pass.reason = Attempt([&] { Search(pass); });
  layout_is_unknown_ = pass.reason == kUnknownLayout;
  TheTally().CountUpdate(pass.reason == kNoReason);
  pass.is_updating = pass.reason == kNoReason;
  if (!pass.is_updating) return pass.cycle.reset();
  if (pass.slots.empty()) Finish(pass);
}

void ReferenceUpdate::Survey(Pass& pass) {
  pass.searched = heap_.MarkedRegions();
  binding::Seconds work = kCycleTime;
  bool follows_searched = false;
  for (size_t index = 0; index < pass.searched.all.size(); ++index) {
    Region& region = pass.searched.all[index];
    const Use use = heap_.UseOf(index);
    pass.evacuated.push_back(use == Use::kEvacuated ? 1 : 0);
    if (use != Use::kNone) pass.used_bytes += uint64_t{1} << pass.searched.shift;
    const bool is_walked = use == Use::kObjects || use == Use::kRestOfObject;
    const Address watermark = is_walked ? heap_.WatermarkOf(index) : region.bottom;
    const bool is_all_marked = watermark == region.limit && region.limit != region.bottom;
    follows_searched = use == Use::kRestOfObject ? follows_searched : is_walked && is_all_marked;
    if (!follows_searched) {
      work += (watermark - region.bottom) * kWalkedByteTime;
      region.limit = region.top = region.bottom;
      continue;
    }
    Require(is_all_marked, "a part of a marked object is newer than the mark");
    work += (watermark - region.bottom) * kSearchedByteTime;
  }
  pass.work = work;
}

void ReferenceUpdate::Search(Pass& pass) {
  const Classes& classes = *common_.classes;
  {
    const Safepoints::HeldOff held_off(safepoints_);
    Survey(pass);
    if (pass.searched.UsedBytes() <= common_.settings.min_heap_bytes) throw Fallback{kSmallHeap};
    if (common_.settings.backs_off() && !policy_.ShouldOffload()) throw Fallback{kBackedOff};
    if (!SandboxAllows(binding::Need::kOffloading)) throw Fallback{kSeccomp};
    if (!common_.heap.shared()) throw Fallback{kNotShared};
    for (size_t index = 0; index < pass.searched.all.size(); ++index) {
      const Region& region = pass.searched.all[index];
      if (classes.MayHaveStackChunk({region.bottom, region.limit - region.bottom})) {
        LeaveToHotSpot(pass, index);
      }
      held_off.Yield();
    }
    pass.cycle.emplace(common_.described, classes, traits_, pass.searched);
  }
  pass.cycle->Prepare(common_.DueFor(policy_));
  heap_.AdvancePacer(pass.used_bytes);

  const Clock::time_point prepared = Clock::now();
  const Granules granules = Granules::OfHeap(common_.jvm);
  pass.cycle->Preset([&, bitmap = heap_.bitmap()](uint64_t* marks) {
    for (const Region& region : pass.searched.all) {
      const uint64_t end = granules.EndWord(region);
      for (uint64_t word = granules.FirstWord(region); word < end; ++word) {
        marks[word] = bitmap.ReadEither(word);
      }
    }
  });
  pass.cycle->NoteTime(GCO_VM_DESCRIBE, Clock::now() - prepared);
  const gco_slots found = pass.cycle->FindSlots(pass.evacuated, pass.searched.shift);
  pass.listed_at = Clock::now();

  for (const void* const object : std::span(found.unreadable, found.unreadable_count)) {
    LeaveToHotSpot(pass,
                   (reinterpret_cast<Address>(object) - granules.start) >> pass.searched.shift);
  }
  pass.slots = {found.slots, found.slot_count};
}

void ReferenceUpdate::LeaveToHotSpot(Pass& pass, size_t region) const {
  std::vector<Region>& all = pass.searched.all;
  do {
    all[region].limit = all[region].top = all[region].bottom;
    ++region;
  } while (region < all.size() && heap_.UseOf(region) == Use::kRestOfObject);
}

// Whoever updates the last slot has seen all the others' updates, through `updated`.
void ReferenceUpdate::TakePart(Pass& pass) {
  for (size_t first = 0; (first = pass.claimed.fetch_add(kStep)) < pass.slots.size();) {
    const size_t count = std::min(kStep, pass.slots.size() - first);
    Update(pass.slots.subspan(first, count));
    if (pass.updated.fetch_add(count) + count == pass.slots.size()) Finish(pass);
  }
  pass.is_updating.wait(true);
}

void ReferenceUpdate::Update(std::span<void* const> slots) const {
  // Its method reads only the pointer to the heap, which is the third word in 17 and then the
  // fourth.
  const std::array closure{vtable_, Address{0}, common_.jvm.heap(), common_.jvm.heap()};
  const Classes& classes = *common_.classes;
  const Safepoints::HeldOff held_off(safepoints_);
  for (size_t i = 0; i < slots.size(); ++i) {
    if (i + 2 * kAhead < slots.size()) {
      __builtin_prefetch(slots[i + 2 * kAhead], 1);
      __builtin_prefetch(&At(classes.Load({reinterpret_cast<Address>(slots[i + kAhead])})));
    }
    do_oop_(closure.data(), slots[i]);
  }
}

void ReferenceUpdate::Finish(Pass& pass) {
  if (common_.settings.verify) {
    Attempt([&] { ListSuspects(pass); });
  } else {
    for (size_t index = 0; index < pass.searched.all.size(); ++index) {
      const Region& region = pass.searched.all[index];
      if (region.limit == region.bottom) continue;
      // Release: a thread that copies an array heals it first, unless it sees this.
      std::atomic_ref(heap_.WatermarkOf(index)).store(region.bottom, std::memory_order_release);
    }
  }
  Attempt([&] { pass.cycle->NoteTime(GCO_VM_UPDATE_SLOTS, Clock::now() - pass.listed_at); });
  pass.cycle.reset();
  pass.is_updating = false;
  pass.is_updating.notify_all();
}

// To verify, HotSpot walks the searched regions after all. Before that, this notes each word there
// that looks like a reference to an evacuated object, live or dead and whatever its type.
void ReferenceUpdate::ListSuspects(Pass& pass) const {
  const Classes& classes = *common_.classes;
  const Address start = common_.jvm.reserved().start;
  const uint32_t width = classes.encoding().width;
  const Safepoints::HeldOff held_off(safepoints_);
  for (const Region& region : pass.searched.all) {
    for (Address word = region.bottom; word < region.limit; word += width) {
      const Address target = classes.Load({word});
      const size_t into = (target - start) >> pass.searched.shift;
      if (into < pass.evacuated.size() && pass.evacuated[into] != 0 && target % kWordBytes == 0) {
        pass.suspects.push_back({{word}, target});
      }
    }
    held_off.Yield();
  }
}

// Those that now refer to the copy were slots, which HotSpot had to update.
void ReferenceUpdate::CountMissed(const Pass& pass) const {
  const Address lock_bits = common_.jvm.structs().Long("markWord::lock_mask_in_place");
  uint64_t missed = 0;
  Address first = 0;
  const Safepoints::HeldOff held_off(safepoints_);
  for (const auto [word, target] : pass.suspects) {
    const Address now = common_.classes->Load(word);
    if (now != target && Acquire(target) == (now | lock_bits) && missed++ == 0)
      first = word.address;
  }
  TheTally().CountUpdateComparison(missed, first);
}

void ReferenceUpdate::End(Pass& pass) {
  if (common_.settings.verify && pass.reason == kNoReason) Attempt([&] { CountMissed(pass); });
  if (!pass.work || !common_.settings.backs_off()) return;
  const binding::Cost cost{Clock::now() - pass.start,
                           binding::Seconds(pass.cpu_seconds) + common_.described.TakeDaemonCpu()};
  const binding::Seconds saved_before = policy_.saved_cpu();
  if (pass.reason == kStalled || pass.reason == kDaemonError) {
    policy_.NoteFailure(cost);
  } else if (heap_.IsCancelled()) {
    return;  // a pause does the rest
  } else if (pass.reason == kNoReason) {
    policy_.NoteOffloaded(cost, *pass.work);
    common_.steward.NoteOffload(policy_.gain());
  } else {
    policy_.NoteOwn(cost, *pass.work);
  }
  TheTally().AddSavedCpu(policy_.saved_cpu() - saved_before);
}

}  // namespace gcoffload::hotspot
