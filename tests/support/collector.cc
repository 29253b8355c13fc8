#include "tests/support/collector.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <set>
#include <sstream>
#include <tuple>

#include "kernels/reference/reference_marker.h"

namespace gcoffload::test {
namespace {

using format::Item;

class ReferenceCollector : public Collector {
 public:
  Status Load(const TestHeap& heap) override {
    heap_ = &heap;
    image_ = std::make_unique<MarkedImage>(heap);
    return {};
  }

  Status Prepare(const Step& step) override {
    if (!step.keep_marks) image_->Clear();
    marker_ = std::make_unique<ReferenceMarker>(image_->image());
    rows_seen_.clear();
    return {};
  }

  Status Closure(const Step& step, std::vector<Item>& deferred) override {
    for (const VmAddress object : step.preset_marks) image_->Mark(object);
    if (heap_->census.enabled == 0) return marker_->Closure(step.roots, step.strengths, deferred);
    const std::vector<VmAddress> before = MarkedAddresses(*heap_, Marks());
    GCO_RETURN_IF_ERROR(marker_->Closure(step.roots, step.strengths, deferred));
    std::vector<VmAddress> fresh;
    std::ranges::set_difference(MarkedAddresses(*heap_, Marks()), before,
                                std::back_inserter(fresh));
    TakeCensus(fresh, deferred);
    return {};
  }

  Status PostClosure(uint32_t strengths, std::vector<Item>& dead) override {
    dead = marker_->PostClosure(strengths);
    return {};
  }

  Status FindSlots(const Step& step, std::vector<VmAddress>& found) override {
    for (const VmAddress object : step.preset_marks) image_->Mark(object);
    found = marker_->FindSlots(step.search.encoding, [&search = step.search](VmAddress target) {
      const uint64_t region = (target - search.base) >> search.region_shift;
      return region < search.targets.size() && search.targets[region] != 0;
    });
    return {};
  }

  std::vector<const uint64_t*> Marks() override { return image_->marks(); }

  Status Release(uint64_t& marked_objects) override {
    marked_objects = marker_->marked_objects();
    marker_.reset();
    return {};
  }

  void Unload() override { image_.reset(); }

 private:
  void TakeCensus(const std::vector<VmAddress>& objects, std::vector<Item>& items) {
    const reference::Heap heap(image_->image());
    const format::Census& census = heap_->census;
    std::map<VmAddress, uint64_t> live_bytes;
    for (const VmAddress object : objects) {
      const format::Space& space = heap.SpaceOf(object)->space;
      const uint64_t region = (object - space.base) >> census.region_shift << census.region_shift;
      if (const uint64_t size = heap.SizeOf(object)) live_bytes[space.base + region] += size;
      if (space.kind != format::SpaceKind::kTyped) continue;
      const auto row = static_cast<uint64_t>(heap.RowOf(heap.KeyOf(object)) - heap_->rows.data());
      if (rows_seen_.insert(row).second) {
        items.push_back({.value = VmAddress{row}, .kind = format::ItemKind::kRowSeen});
      }
      const VmAddress header = object + census.header_offset;
      const AddressRange stretch = heap.StretchOf(object);
      if (stretch.Contains(header) && stretch.Contains(header + 7) &&
          (heap.Read(object, header, 8) & census.header_mask) != census.usual_header) {
        items.push_back({.object = object, .kind = format::ItemKind::kMatch});
      }
    }
    for (const auto& [region, bytes] : live_bytes) {
      items.push_back(
          {.target = region, .value = VmAddress{bytes}, .kind = format::ItemKind::kLiveBytes});
    }
  }

  const TestHeap* heap_ = nullptr;
  std::set<uint64_t> rows_seen_;
  std::unique_ptr<MarkedImage> image_;
  std::unique_ptr<ReferenceMarker> marker_;
};

bool Before(const Item& a, const Item& b) {
  return std::tie(a.kind, a.object, a.slot, a.target, a.value, a.strength, a.flags) <
         std::tie(b.kind, b.object, b.slot, b.target, b.value, b.strength, b.flags);
}

std::string Describe(VmAddress address) { return Hex(address); }

std::string Describe(const Item& item) {
  constexpr std::array kKinds = {"object",    "reference", "near miss",  "weak",
                                 "ephemeron", "match",     "live bytes", "row seen"};
  return std::string(kKinds.at(static_cast<size_t>(item.kind))) + " {object " + Hex(item.object) +
         ", slot " + Hex(item.slot) + ", target " + Hex(item.target) + ", value " +
         Hex(item.value) + ", strength " + std::to_string(item.strength) + "}";
}

// Names the first few that `these` has more often than `those`.
template <typename Value, typename Less>
std::string Surplus(const char* what, std::vector<Value> these, std::vector<Value> those,
                    Less less) {
  constexpr size_t kShown = 4;
  std::vector<Value> surplus;
  if (!std::ranges::is_sorted(these, less)) std::ranges::sort(these, less);
  if (!std::ranges::is_sorted(those, less)) std::ranges::sort(those, less);
  std::ranges::set_difference(these, those, std::back_inserter(surplus), less);
  if (surplus.empty()) return "";
  std::string text = "\n  " + std::to_string(surplus.size()) + " " + what + ":";
  surplus.resize(std::min(surplus.size(), kShown));
  for (const Value& value : surplus) text += " " + Describe(value);
  return text;
}

class Player {
 public:
  Player(TestHeap& heap, Collector& collector) : heap_(heap), collector_(collector) {}

  Trace Play() {
    trace_.status = PlayScript();
    const Status released = EndCycle();
    if (trace_.status.ok()) trace_.status = released;
    collector_.Unload();
    for (; !undo_.empty(); undo_.pop_back()) {
      heap_.Store(undo_.back().address, undo_.back().value, undo_.back().width);
    }
    return std::move(trace_);
  }

 private:
  Status PlayScript() {
    GCO_RETURN_IF_ERROR(collector_.Load(heap_));
    GCO_RETURN_IF_ERROR(BeginCycle({.kind = Step::kPrepare}));
    for (const Step& step : heap_.script) {
      StepResult result;
      if (step.kind == Step::kPrepare) {
        GCO_RETURN_IF_ERROR(EndCycle());
        MakeWrites(step);
        GCO_RETURN_IF_ERROR(BeginCycle(step));
      } else {
        MakeWrites(step);
        GCO_RETURN_IF_ERROR(Call(step, result));
        GCO_RETURN_IF_ERROR(Normalise(result.items));
        result.marked = MarkedAddresses(heap_, collector_.Marks());
      }
      trace_.steps.push_back(std::move(result));
    }
    return {};
  }

  Status Call(const Step& step, StepResult& result) {
    if (step.kind == Step::kClosure) return collector_.Closure(step, result.items);
    if (step.kind == Step::kFindSlots) return collector_.FindSlots(step, result.slots);
    return collector_.PostClosure(step.strengths, result.items);
  }

  Status BeginCycle(const Step& step) {
    GCO_RETURN_IF_ERROR(collector_.Prepare(step));
    in_cycle_ = true;
    return {};
  }

  Status EndCycle() {
    if (!in_cycle_) return {};
    in_cycle_ = false;
    return collector_.Release(trace_.marked_objects.emplace_back());
  }

  void MakeWrites(const Step& step) {
    for (const Write& write : step.writes) {
      undo_.push_back({write.address, heap_.Load(write.address, write.width), write.width});
      heap_.Store(write.address, write.value, write.width);
    }
  }

  Status Normalise(std::vector<Item>& items) const {
    for (Item& item : items) {
      item.flags = 0;  // the C API does not show them
      if (item.kind != format::ItemKind::kNearMiss) continue;
      const format::Space& space = heap_.spaces[heap_.SpaceIndexOf(item.target)].space;
      if ((item.value - item.target) >> space.block_shift != 0) {
        return {Code::kInternal, "the word is not in the block: %s", Describe(item).c_str()};
      }
      item.value = VmAddress::kNull;
    }
    std::ranges::sort(items, Before);
    return {};
  }

  TestHeap& heap_;
  Collector& collector_;
  Trace trace_;
  std::vector<Write> undo_;
  bool in_cycle_ = false;
};

}  // namespace

std::unique_ptr<Collector> MakeReferenceCollector() {
  return std::make_unique<ReferenceCollector>();
}

Trace Play(TestHeap& heap, Collector& collector) { return Player(heap, collector).Play(); }

std::string Difference(const StepResult& expected, const StepResult& actual) {
  return Surplus("marks lost", expected.marked, actual.marked, std::less()) +
         Surplus("marks too many", actual.marked, expected.marked, std::less()) +
         Surplus("items lost", expected.items, actual.items, Before) +
         Surplus("items too many", actual.items, expected.items, Before) +
         Surplus("slots lost", expected.slots, actual.slots, std::less()) +
         Surplus("slots too many", actual.slots, expected.slots, std::less());
}

std::string Difference(const Trace& expected, const Trace& actual) {
  for (size_t i = 0; i < std::min(expected.steps.size(), actual.steps.size()); ++i) {
    const std::string difference = Difference(expected.steps[i], actual.steps[i]);
    if (!difference.empty()) return "after step " + std::to_string(i) + ":" + difference;
  }
  if (expected.status.code() != actual.status.code() ||
      expected.steps.size() != actual.steps.size()) {
    return "after " + std::to_string(actual.steps.size()) + " steps, the status is \"" +
           actual.status.message() + "\", not \"" + expected.status.message() + "\"";
  }
  for (size_t i = 0; expected.status.ok() && i < expected.marked_objects.size(); ++i) {
    if (actual.marked_objects.at(i) == expected.marked_objects[i]) continue;
    return "cycle " + std::to_string(i) + " counted " + std::to_string(actual.marked_objects[i]) +
           " objects, not " + std::to_string(expected.marked_objects[i]);
  }
  return "";
}

std::string Hex(VmAddress address) {
  std::ostringstream text;
  text << "0x" << std::hex << Raw(address);
  return text.str();
}

}  // namespace gcoffload::test
