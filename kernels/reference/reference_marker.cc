#include "kernels/reference/reference_marker.h"

#include <algorithm>
#include <bit>
#include <cinttypes>
#include <optional>
#include <unordered_map>

namespace gcoffload {
namespace {

using format::Item;
using format::ItemKind;
using reference::Decode;
using reference::Fault;
using reference::Location;

using SlotVisitor = std::function<void(VmAddress, const format::Encoding&)>;

bool Has(uint64_t mask, uint64_t bit) { return (mask >> bit & 1) != 0; }
bool IsConservative(uint32_t flags) { return (flags & format::kConservative) != 0; }

}  // namespace

// One closure: a depth-first walk with an explicit stack.
class ReferenceMarker::Tracer {
 public:
  // With `engine_marks`, the walk stops at the first object that they lack.
  Tracer(ReferenceMarker& cycle, uint32_t strong, std::vector<Item>& deferred,
         std::span<const uint64_t* const> engine_marks = {})
      : cycle_(cycle),
        heap_(cycle.heap_),
        strong_(strong | 1),
        deferred_(deferred),
        engine_marks_(engine_marks) {}

  Status Run(std::span<const format::Root> roots) {
    try {
      for (const Item& item : std::exchange(cycle_.pending_, {})) Resume(item);
      for (const format::Root& root : roots) AddRoot(root);
      while (!stack_.empty()) {
        const VmAddress object = stack_.back();
        stack_.pop_back();
        Scan(object);
        WakeEphemerons(object);
      }
    } catch (const Fault& fault) {
      return {Code::kDataLoss, "object 0x%" PRIx64 ", slot 0x%" PRIx64 ": %s (0x%" PRIx64 ")",
              Raw(object_),    Raw(slot_),
              fault.what,      fault.value};
    } catch (const Lost& lost) {
      if (object_ == VmAddress::kNull) {
        return {Code::kInternal, "live object 0x%" PRIx64 " is not marked; a root refers to it",
                Raw(lost.object)};
      }
      return {Code::kInternal,
              "live object 0x%" PRIx64 " is not marked; object 0x%" PRIx64 ", slot 0x%" PRIx64
              " refers to it",
              Raw(lost.object), Raw(object_), Raw(slot_)};
    }
    std::erase_if(cycle_.pending_, [&](const Item& item) { return heap_.IsMarked(item.target); });
    for (const auto& [key, item] : waiting_) cycle_.pending_.push_back(item);
    return {};
  }

  // Calls visit(slot, encoding) in place of following any slot. False if the object is unreadable.
  bool VisitSlots(VmAddress object, SlotVisitor visit) {
    visit_ = std::move(visit);
    try {
      Scan(object);
      return true;
    } catch (const Fault&) {
      return false;
    }
  }

 private:
  struct Lost {
    VmAddress object;
  };

  const format::Encoding& Encoding(uint32_t index) const { return heap_.image().encodings[index]; }

  void Mark(VmAddress object) {
    if (heap_.IsMarked(object)) return;
    if (!engine_marks_.empty()) {
      const size_t space = heap_.SpaceOf(object) - heap_.image().spaces.data();
      if (!heap_.IsMarkedIn(engine_marks_[space], object)) throw Lost{object};
    }
    heap_.Mark(object);
    ++cycle_.marked_objects_;
    stack_.push_back(object);
  }

  void Follow(VmAddress address, bool conservative) {
    const Location location = heap_.Locate(address, conservative);
    if (location.kind == Location::kObject) {
      Mark(location.address);
    } else if (location.kind == Location::kDeferred) {
      DeliverOnce({.target = address, .kind = ItemKind::kReference});
    } else if (location.kind == Location::kNearMiss) {
      DeliverOnce({.target = location.address, .value = address, .kind = ItemKind::kNearMiss});
    }
  }

  void DeliverOnce(const Item& item) {
    if (cycle_.delivered_.emplace(item.kind, item.target).second) deferred_.push_back(item);
  }

  void AddRoot(const format::Root& root) {
    object_ = slot_ = VmAddress::kNull;
    if (root.kind != format::RootKind::kSlots) {
      if (root.address == VmAddress::kNull) return;
      Follow(root.address, root.kind == format::RootKind::kConservativeReference);
      return;
    }
    const format::Encoding& encoding = Encoding(root.encoding);
    for (uint64_t i = 0; i < root.count; ++i) {
      slot_ = root.address + i * encoding.width;
      const auto address = Decode(encoding, heap_.Read(root.address, slot_, encoding.width));
      if (address) Follow(*address, IsConservative(encoding.flags));
    }
  }

  // Takes up a weak slot or an ephemeron whose target is an object.
  void Resume(const Item& item) {
    object_ = item.object;
    slot_ = item.slot;
    if (Has(strong_, item.strength)) Mark(item.target);
    if (heap_.IsMarked(item.target)) {
      FollowValue(item);
    } else if (item.kind == ItemKind::kEphemeron) {
      waiting_.emplace(item.target, item);
    } else {
      cycle_.pending_.push_back(item);
    }
  }

  void FollowValue(const Item& item) {
    if (item.value != VmAddress::kNull) Follow(item.value, IsConservative(item.flags));
  }

  void WakeEphemerons(VmAddress key) {
    if (waiting_.empty()) return;
    const auto [begin, end] = waiting_.equal_range(key);
    for (auto each = begin; each != end; ++each) {
      object_ = each->second.object;
      slot_ = each->second.slot;
      FollowValue(each->second);
    }
    waiting_.erase(begin, end);
  }

  void Scan(VmAddress object) {
    object_ = object;
    slot_ = VmAddress::kNull;
    const SpaceImage& space = *heap_.SpaceOf(object);
    if (space.space.kind == format::SpaceKind::kTyped) {
      ScanTyped();
    } else if (space.space.kind == format::SpaceKind::kBounded) {
      ScanBlockObject({.scan = format::Scan::kAll}, heap_.SizeOf(object));
    } else if (const auto span = heap_.SpanOf(space, object)) {
      ScanBlockObject(*span->block_class, span->object_size);
    }
  }

  void DeferObject() { deferred_.push_back({.object = object_, .kind = ItemKind::kObject}); }

  void ScanTyped() {
    const uint64_t key = heap_.KeyOf(object_);
    const format::Row* row = heap_.RowOf(key);
    if (row == nullptr) throw Fault{"no row has its key", key};
    if (row->kind == format::RowKind::kDeferred) DeferObject();
    if (row->keep_alive != VmAddress::kNull && !visit_) Follow(row->keep_alive, false);
    for (uint32_t i = 0; i < row->run_count; ++i) ScanRun(heap_.image().runs[row->first_run + i]);
  }

  void ScanRun(const format::Run& run) {
    slot_ = VmAddress::kNull;
    const uint64_t first = heap_.ReadCount(object_, run.first);
    const uint64_t count = heap_.ReadCount(object_, run.count);
    if (first >= count) return;
    // Each slot is checked as it is read. This only keeps a huge index from wrapping around.
    if (count > format::kAddressLimit / run.stride) throw Fault{"a run is too long", count};
    const format::Encoding& encoding = Encoding(run.encoding);
    for (uint64_t i = first; i < count; ++i) {
      const VmAddress element = object_ + run.offset + i * run.stride;
      if (run.kind == format::RunKind::kEphemerons) {
        ScanEphemeron(element, run);
        continue;
      }
      for (uint64_t j = 0; j < 64 && run.pattern >> j != 0; ++j) {
        if (Has(run.pattern, j)) ScanSlot(element + j * encoding.width, encoding, run.strength);
      }
    }
  }

  uint64_t ReadSlot(VmAddress slot, const format::Encoding& encoding) {
    slot_ = slot;
    return heap_.Read(object_, slot, encoding.width);
  }

  void ScanSlot(VmAddress slot, const format::Encoding& encoding, uint16_t strength) {
    if (visit_) return visit_(slot, encoding);
    const uint64_t raw = ReadSlot(slot, encoding);
    const std::optional<VmAddress> address = Decode(encoding, raw);
    if (!address) return;
    if (strength == 0 && encoding.weak_mask != 0 &&
        (raw & encoding.weak_mask) == encoding.weak_value) {
      strength = encoding.weak_strength;
    }
    const bool conservative = IsConservative(encoding.flags);
    if (!Has(strong_, strength)) {
      const Location target = heap_.Locate(*address, conservative);
      if (target.kind == Location::kObject) {
        Resume({object_, slot, target.address, VmAddress::kNull, ItemKind::kWeak, strength});
        return;
      }
    }
    Follow(*address, conservative);
  }

  void ScanEphemeron(VmAddress key_slot, const format::Run& run) {
    const format::Encoding& encoding = Encoding(run.encoding);
    const bool conservative = IsConservative(encoding.flags);
    const VmAddress value_slot = key_slot + run.value_offset;
    if (visit_) {
      visit_(key_slot, encoding);
      return visit_(value_slot, encoding);
    }
    const std::optional<VmAddress> value = Decode(encoding, ReadSlot(value_slot, encoding));
    const std::optional<VmAddress> key = Decode(encoding, ReadSlot(key_slot, encoding));
    if (key) {
      const Location target = heap_.Locate(*key, conservative);
      if (target.kind == Location::kObject) {
        Resume({object_, key_slot, target.address, value.value_or(VmAddress::kNull),
                ItemKind::kEphemeron, run.strength, conservative ? format::kConservative : 0U});
        return;
      }
      Follow(*key, conservative);
    }
    slot_ = value_slot;
    if (value) Follow(*value, conservative);
  }

  void ScanBlockObject(const format::BlockClass& block_class, uint64_t size) {
    switch (block_class.scan) {
      case format::Scan::kNothing:
        return;
      case format::Scan::kAll:
        if (block_class.scan_bytes != 0) size = std::min(size, block_class.scan_bytes);
        return ScanSlots(block_class, size, [](uint64_t) { return true; });
      case format::Scan::kBitmap:
        return ScanSlots(block_class, size, [&](uint64_t j) {
          if (block_class.period != 0) j %= block_class.period;
          return j < 64 && Has(block_class.bitmap, j);
        });
      case format::Scan::kDescriptor:
        return ScanByDescriptor(block_class, size);
      case format::Scan::kDeferred:
        return DeferObject();
    }
  }

  void ScanByDescriptor(const format::BlockClass& block_class, uint64_t size) {
    if (uint64_t{block_class.descriptor_offset} + 8 > size) return DeferObject();
    const uint64_t descriptor = heap_.Read(object_, object_ + block_class.descriptor_offset, 8);
    if (descriptor % 4 == 0) {
      ScanSlots(block_class, std::min(size, descriptor), [](uint64_t) { return true; });
    } else if (descriptor % 4 == 1) {
      ScanSlots(block_class, size, [&](uint64_t j) { return j < 62 && Has(descriptor, 63 - j); });
    } else {
      DeferObject();
    }
  }

  // Scans the slots j, among those that fit in `bytes`, for which is_reference(j) holds.
  template <typename Predicate>
  void ScanSlots(const format::BlockClass& block_class, uint64_t bytes, Predicate is_reference) {
    const format::Encoding& encoding = Encoding(block_class.encoding);
    for (uint64_t j = 0; j < bytes / encoding.width; ++j) {
      if (is_reference(j)) ScanSlot(object_ + j * encoding.width, encoding, 0);
    }
  }

  ReferenceMarker& cycle_;
  reference::Heap& heap_;
  const uint32_t strong_;
  std::vector<Item>& deferred_;
  const std::span<const uint64_t* const> engine_marks_;
  SlotVisitor visit_;
  std::vector<VmAddress> stack_;                      // marked and not yet scanned
  std::unordered_multimap<VmAddress, Item> waiting_;  // ephemerons, by their unmarked key
  // What is being looked at, for messages. Both are null at a root that is a reference.
  VmAddress object_ = VmAddress::kNull;
  VmAddress slot_ = VmAddress::kNull;
};

ReferenceMarker::ReferenceMarker(const HeapImage& heap, std::span<const Item> pending)
    : heap_(heap), pending_(pending.begin(), pending.end()) {}

Status ReferenceMarker::Closure(std::span<const format::Root> roots, uint32_t strong,
                                std::vector<Item>& deferred) {
  return Tracer(*this, strong, deferred).Run(roots);
}

Status ReferenceMarker::VerifyNoneLost(std::span<const format::Root> roots, uint32_t strong,
                                       std::span<const uint64_t* const> marks) {
  std::vector<Item> deferred;
  return Tracer(*this, strong, deferred, marks).Run(roots);
}

Status ReferenceMarker::Verify(std::span<const format::Root> roots, uint32_t strong,
                               std::span<const uint64_t* const> marks) {
  GCO_RETURN_IF_ERROR(VerifyNoneLost(roots, strong, marks));
  for (size_t i = 0; i < marks.size(); ++i) {
    const SpaceImage& image = heap_.image().spaces[i];
    const format::Space& space = image.space;
    const uint64_t words_in_chunk = format::MarkWordsInChunk(space);
    const uint64_t words = std::min(image.chunks.size() * words_in_chunk,
                                    DivideRoundingUp(space.size >> space.granule_shift, 64));
    for (uint64_t word = 0; word < words; ++word) {
      if (image.chunks[word / words_in_chunk].committed == 0) continue;
      const uint64_t difference = image.marks[word] ^ marks[i][word];
      if (difference == 0) continue;
      const int bit = std::countr_zero(difference);
      return {Code::kInternal, "object 0x%" PRIx64 " %s",
              Raw(space.base + ((word * 64 + bit) << space.granule_shift)),
              Has(marks[i][word], bit) ? "is marked, but nothing live refers to it"
                                       : "has lost the mark that it had before this closure"};
    }
  }
  return {};
}

std::vector<VmAddress> ReferenceMarker::FindSlots(uint32_t encoding,
                                                  const std::function<bool(VmAddress)>& wanted) {
  std::vector<VmAddress> found;
  const auto search = [&](VmAddress object) {
    const auto visit = [&](VmAddress slot, const format::Encoding& its) {
      if (&its != &heap_.image().encodings[encoding]) return;
      const std::optional<VmAddress> target = Decode(its, heap_.Read(object, slot, its.width));
      if (target && wanted(*target)) found.push_back(slot);
    };
    std::vector<Item> deferred;
    if (!Tracer(*this, 0, deferred).VisitSlots(object, visit)) {
      found.push_back(object + format::kWholeObject);
    }
  };
  for (const SpaceImage& image : heap_.image().spaces) {
    const format::Space& space = image.space;
    const uint64_t words_in_chunk = format::MarkWordsInChunk(space);
    const uint64_t words = std::min(image.chunks.size() * words_in_chunk,
                                    DivideRoundingUp(space.size >> space.granule_shift, 64));
    for (uint64_t word = 0; word < words; ++word) {
      if (image.chunks[word / words_in_chunk].committed == 0) continue;
      for (uint64_t bits = image.marks[word]; bits != 0; bits &= bits - 1) {
        search(space.base + ((word * 64 + std::countr_zero(bits)) << space.granule_shift));
      }
    }
  }
  return found;
}

std::vector<Item> ReferenceMarker::PostClosure(uint32_t strengths) {
  std::vector<Item> listed;
  for (const Item& item : std::exchange(pending_, {})) {
    const bool dead = Has(strengths, item.strength) && !heap_.IsMarked(item.target);
    (dead ? listed : pending_).push_back(item);
  }
  return listed;
}

}  // namespace gcoffload
