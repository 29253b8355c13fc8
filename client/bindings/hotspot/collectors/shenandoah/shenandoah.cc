// Shenandoah's concurrent marking. Its degenerated and full collections are left alone.
#include <algorithm>
#include <array>

#include "client/bindings/hotspot/collectors/shenandoah/reference_update.h"
#include "client/bindings/hotspot/collectors/shenandoah/rooted_arrays.h"

namespace gcoffload::hotspot {
namespace {

constexpr size_t kClosureWords = 12;

Collector::Traits TraitsOf(const Jvm& jvm) {
  const std::string mode(jvm.TextFlag("ShenandoahGCMode"));
  if (mode != "satb") throw Unserved("-XX:ShenandoahGCMode=" + mode + " is not served");
  // Safepoints then do not wait for a worker that holds them off.
  Require(!jvm.libjvm().Find("ShenandoahSuspendibleWorkers") ||
              jvm.Flag("ShenandoahSuspendibleWorkers"),
          "-XX:-ShenandoahSuspendibleWorkers is not served");
  const Release& release = jvm.release();
  const std::string arguments = release.shenandoah_arguments;
  Collector::Traits traits{.kind = binding::kShenandoahConcurrent,
                           .task = "31ShenandoahConcurrentMarkingTask" + arguments,
                           .closures = {"25ShenandoahMarkRefsClosure" + arguments},
                           .final_task = "26ShenandoahFinalMarkingTask" + arguments,
                           .opening_task = "33ShenandoahMarkConcurrentRootsTask" + arguments,
                           .log = "26ShenandoahSATBMarkQueueSet",
                           .log_size_flag = "ShenandoahSATBBufferSize",
                           .heap = "14ShenandoahHeap",
                           .log_reader = "27ShenandoahSATBBufferClosure" + arguments,
                           // Marking a String ages it, and at some age deduplicates it.
                           .defers_strings = jvm.Flag("UseStringDeduplication")};
  if (release.shenandoah_unloading_closure != nullptr) {
    traits.closures.emplace_back(release.shenandoah_unloading_closure);
  }
  return traits;
}

class Shenandoah : public Collector {
 public:
  explicit Shenandoah(const Jvm& jvm) : Collector(TraitsOf(jvm)), jvm_(jvm) {}

  Terminator TerminatorOf(Address task, const Terminators& terminators) override {
    return terminators.PointedAtBy(task);
  }

  void AddHooks(Common& common, std::vector<TaskHook>& hooks) override {
    if (!common.settings.disabled) hooks.push_back(update_.emplace(common, heap_, traits()).Hook());
  }

  void Open(const Work& work) override { RootedArrays::DivertDuring(work); }

  void NoteCycle() noexcept override {
    if (update_) update_->NoteCycle();
  }

  Regions Survey(Address, const Terminators&) override { return heap_.MarkedRegions(); }

  std::unique_ptr<Bitmap> FindBitmap(const Classes&) override {
    return std::make_unique<TwoStrengthBitmap>(heap_.bitmap());
  }

  void NoteOffload(const Regions& regions, const Classes& classes) override {
    rooted_arrays_.Install(classes);
    heap_.AdvancePacer(regions.UsedBytes());
  }

  bool FindLiveCounts(Address closure, Address) override {
    const uint64_t flag = WeakFlagOf(closure);
    Require(flag != 0 && At<uint8_t>(closure + flag) == 0,
            "Shenandoah's closure has an unknown layout");
    return true;
  }

  // An unknown layout counts as strong, so that it reaches the check above.
  bool IsStrong(Address closure) const override {
    const uint64_t flag = WeakFlagOf(closure);
    return flag == 0 || At<uint8_t>(closure + flag) != 1;
  }

  // A worker's cache has a 16-bit count of words for each region, so this takes several flushes.
  // Each region of a humongous object counts its own part.
  void AddLive(uint32_t worker, std::span<LiveBytes> live) override {
    const uint64_t region_bytes = uint64_t{1} << heap_.region_shift();
    for (bool more = true; more;) {
      more = false;
      uint16_t* const cache = get_cache_(jvm_.heap(), worker);
      for (LiveBytes& each : live) {
        if (each.bytes == 0) continue;
        // From the last region back, so that what is left always starts at the first.
        uint64_t taken = 0;
        do {
          const uint64_t part = (each.bytes - 1) % region_bytes + 1;
          const size_t region = each.region + (each.bytes - 1) / region_bytes;
          taken = std::min<uint64_t>(part / kWordBytes, UINT16_MAX - cache[region]);
          cache[region] += static_cast<uint16_t>(taken);
          each.bytes -= taken * kWordBytes;
        } while (taken != 0 && each.bytes != 0);
        more |= each.bytes != 0;
      }
      flush_cache_(jvm_.heap(), worker);
    }
  }

  bool Cancelled() const override { return heap_.IsCancelled(); }

 private:
  // The flag follows the closure's pointer to the context.
  uint64_t WeakFlagOf(Address closure) const {
    for (size_t word = 1; word < kClosureWords; ++word) {
      if (At(closure + word * kWordBytes) == heap_.context()) return (word + 1) * kWordBytes;
    }
    return 0;
  }

  const Jvm& jvm_;
  ShenandoahHeap heap_{jvm_};
  RootedArrays rooted_arrays_{jvm_, traits()};
  std::optional<ReferenceUpdate> update_;
  uint16_t* (*const get_cache_)(Address heap, uint32_t worker) =
      jvm_.libjvm().Function<uint16_t*(Address, uint32_t)>(
          "_ZN14ShenandoahHeap18get_liveness_cacheEj");
  void (*const flush_cache_)(Address heap, uint32_t worker) =
      jvm_.libjvm().Function<void(Address, uint32_t)>(
          "_ZN14ShenandoahHeap20flush_liveness_cacheEj");
};

}  // namespace

Collectors MakeShenandoah(const Jvm& jvm) {
  Collectors only;
  only.push_back(std::make_unique<Shenandoah>(jvm));
  return only;
}

}  // namespace gcoffload::hotspot
