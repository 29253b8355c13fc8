// G1's two kinds of marking cycle.
#include <algorithm>

#include "client/bindings/hotspot/collectors/g1/g1_heap.h"

namespace gcoffload::hotspot {
namespace {

// How far into an object to look. Past its end a neighbour of the same class could match.
constexpr size_t kClosureWords = 5;
constexpr size_t kWorkerTaskWords = 32;
constexpr size_t kSmallObjectWords = 8;
constexpr size_t kLargeObjectWords = 256;

class G1Full : public Collector {
 public:
  G1Full(const Jvm& jvm, std::shared_ptr<G1Heap> heap)
      : Collector({.kind = binding::kG1Full,
                   .task = "16G1FullGCMarkTask",
                   .closures = {"20G1MarkAndPushClosure"},
                   .saves_headers = jvm.release().g1_saves_headers}),
        jvm_(jvm),
        heap_(std::move(heap)),
        // A closed archive is never marked, and marking a young String may deduplicate it.
        types_marked_by_hotspot_(
            heap_->TypeMask("ArchiveMask") |
            (jvm.Flag("UseStringDeduplication") ? heap_->TypeMask("YoungMask") : 0)),
        flush_(
            jvm.libjvm().Function<void(Address)>("_ZN14G1FullGCMarker22flush_mark_stats_cacheEv")) {
  }

  void NoteCycle() noexcept override { ++heap_->full_collections; }

  Terminator TerminatorOf(Address task, const Terminators& terminators) override {
    return terminators.MemberOf(task);
  }

  Regions Survey(Address task, const Terminators& terminators) override {
    Require(!jvm_.release().g1_verifies_each_scan || !jvm_.Flag("VerifyDuringGC"),
            "-XX:+VerifyDuringGC is not served in this JDK's full collections");
    FindMarkers(task, terminators);
    return heap_->Survey([](const G1Heap::UsedRegion& region) { return region.top; },
                         types_marked_by_hotspot_);
  }

  std::unique_ptr<Bitmap> FindBitmap(const Classes&) override { return heap_->FindBitmap(); }

  bool FindLiveCounts(Address, Address object) override {
    const std::vector<Address> marker = Peek(At(markers_), kLargeObjectWords);
    return heap_->FindLiveCounts(marker, marker[0], object, counts_);
  }

  void AddLive(uint32_t, std::span<LiveBytes> live) override { counts_.Add(live); }

  // The task would scan the roots again, and record each derived pointer twice.
  void Drain(uint32_t worker, const Terminator& terminator, const Work&) override {
    const Address marker = At(markers_ + worker * kWordBytes);
    complete_(marker, object_queues_, terminator.queues(), terminator.address());
    flush_(marker);
  }

 private:
  using Complete = void(Address marker, Address objects, Address arrays, Address terminator);

  void FindMarkers(Address task, const Terminators& terminators) {
    const Terminator terminator = terminators.MemberOf(task);
    const std::vector<Address> task_fields = Peek(task, kSmallObjectWords);
    const Address collector =
        task_fields[Search(task_fields, 1, "G1FullCollector", [&](const Address* field) {
          return Peek(*field, 1)[0] == jvm_.heap();
        })];
    // The collector's set of array queues, which the terminator has, comes after all that we need.
    const uint64_t words = (terminator.queues() - collector) / kWordBytes;
    Require(words < kLargeObjectWords, "G1FullCollector has an unknown layout");
    const std::vector<Address> fields = Peek(collector, words);
    const size_t set = Search(fields, 3, "G1's queues", [&](const Address* field) {
      return terminators.IsQueueSetVtable(*field);
    });
    object_queues_ = collector + set * kWordBytes;
    // Each marker starts with the collector and its worker's number, and then has its queue.
    const std::vector<Address> queues = Peek(fields[set + 2], terminator.workers());
    markers_ = fields[Search(fields, 1, "G1's markers", [&](const Address* field) {
      uint32_t next = 0;
      return std::ranges::all_of(Peek(*field, queues.size()), [&](Address marker) {
        const std::vector<Address> start = Peek(marker, 2);
        const uint32_t worker = next++;
        return Extent{marker, kSmallObjectWords * kWordBytes}.Contains(queues[worker]) &&
               start[0] == collector && static_cast<uint32_t>(start[1]) == worker;
      });
    })];
  }

  const Jvm& jvm_;
  const std::shared_ptr<G1Heap> heap_;
  const uint32_t types_marked_by_hotspot_;
  void (*const flush_)(Address marker);
  Complete* const complete_ = jvm_.libjvm().Function<Complete>(
      "_ZN14G1FullGCMarker16complete_"
      "markingEP19GenericTaskQueueSetI17OverflowTaskQueueIP7oopDescL" +
      std::string(jvm_.release().memory_tag) +
      "5ELj131072EELS4_5EEPS0_IS1_I12ObjArrayTaskLS4_5ELj131072EELS4_5EEP14TaskTerminator");

  Address markers_ = 0;
  Address object_queues_ = 0;
  G1Heap::LiveCounts counts_;
};

class G1Concurrent : public Collector {
 public:
  G1Concurrent(const Jvm& jvm, std::shared_ptr<G1Heap> heap)
      : Collector({.kind = binding::kG1Concurrent,
                   .task = "25G1CMConcurrentMarkingTask",
                   .closures = {"14G1CMOopClosure"},
                   .final_task = "14G1CMRemarkTask",
                   .log = "18G1SATBMarkQueueSet",
                   .log_size_flag = "G1SATBBufferSize",
                   .heap = "15G1CollectedHeap",
                   .counts_references = jvm.release().g1_counts_references}),
        jvm_(jvm),
        heap_(std::move(heap)) {}

  void NoteCycle() noexcept override { full_collections_ = heap_->full_collections; }

  Terminator TerminatorOf(Address, const Terminators& terminators) override {
    if (!terminator_)
      terminator_ = terminators.MemberOf(heap_->ConcurrentMark(), kLargeObjectWords);
    return *terminator_;
  }

  Regions Survey(Address, const Terminators&) override {
    if (mark_start_field_ == 0 && mark_starts_ == 0) FindMarkStarts();
    return heap_->Survey([&](const G1Heap::UsedRegion& region) { return MarkStart(region.index); },
                         0);
  }

  std::unique_ptr<Bitmap> FindBitmap(const Classes&) override { return heap_->FindBitmap(); }

  bool FindLiveCounts(Address closure, Address object) override {
    const Libjvm::Types tasks = jvm_.libjvm().TypesNamed("8G1CMTask");
    const std::vector<Address> fields = Peek(closure, kClosureWords);
    const size_t task =
        Search(fields, 1, "G1CMTask", [&](const Address* field) { return tasks.Include(*field); });
    return heap_->FindLiveCounts(Peek(fields[task], kWorkerTaskWords), heap_->ConcurrentMark(),
                                 object, counts_);
  }

  void AddLive(uint32_t, std::span<LiveBytes> live) override { counts_.Add(live); }

  void AddReferences(size_t region, uint64_t count) override {
    counts_.AddReferences(region, count);
  }

  // A young pause frees a humongous array that it finds dead, and resets this.
  bool WasFreed(size_t index, const Region& region) const override {
    return MarkStart(index) < region.limit;
  }

  // A full collection runs its marking task while safepoints are not held off, so whoever holds
  // them off afterwards sees the count.
  bool Superseded() const override { return heap_->full_collections != full_collections_; }

 private:
  Address MarkStart(size_t index) const {
    return At(mark_starts_ != 0 ? mark_starts_ + index * kWordBytes
                                : heap_->RegionObject(index) + mark_start_field_);
  }

  void FindMarkStarts() {
    const std::vector<G1Heap::UsedRegion> used = heap_->UsedRegions();
    Require(!used.empty(), "G1 has no region in use");
    const auto points_into_each = [&](auto value_of) {
      return std::ranges::all_of(used, [&](const G1Heap::UsedRegion& region) {
        return value_of(region) - region.bottom <= uint64_t{1} << heap_->region_shift();
      });
    };
    std::vector<Address> found;
    if (const std::optional<size_t> which = jvm_.release().g1_mark_start_field) {
      const Extent fields = heap_->FieldsAfterType();
      for (uint64_t offset = fields.start; offset < fields.end(); offset += kWordBytes) {
        if (points_into_each([&](auto& region) { return At(region.object + offset); })) {
          found.push_back(offset);
        }
      }
      Require(found.size() == 2, "cannot find a G1 region's top-at-mark-start");
      mark_start_field_ = found[*which];
      return;
    }
    const std::vector<Address> fields = Peek(heap_->ConcurrentMark(), kLargeObjectWords);
    mark_starts_ = fields[Search(fields, 1, "G1's tops-at-mark-start", [&](const Address* field) {
      return points_into_each(
          [&](auto& region) { return Peek(*field + region.index * kWordBytes, 1)[0]; });
    })];
  }

  const Jvm& jvm_;
  const std::shared_ptr<G1Heap> heap_;
  std::optional<Terminator> terminator_;
  uint64_t mark_start_field_ = 0;
  Address mark_starts_ = 0;

  uint64_t full_collections_ = 0;
  G1Heap::LiveCounts counts_;
};

}  // namespace

Collectors MakeG1(const Jvm& jvm) {
  const auto heap = std::make_shared<G1Heap>(jvm);
  Collectors both;
  both.push_back(std::make_unique<G1Full>(jvm, heap));
  both.push_back(std::make_unique<G1Concurrent>(jvm, heap));
  return both;
}

}  // namespace gcoffload::hotspot
