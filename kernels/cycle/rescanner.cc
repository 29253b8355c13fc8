#include "kernels/cycle/rescanner.h"

#include <cstdlib>

#include "kernels/model/marked_objects.h"
#include "kernels/model/scan.h"

namespace gcoffload {
namespace {

// Bytes. An object within this distance of its address is scanned whole.
constexpr uint64_t kNear = kPlainReach;
constexpr uint64_t kStepsBetweenPolls = 1 << 14;

uint64_t EndOf(AddressRange range) { return Raw(range.begin) + range.size; }

// Also covers the key, wherever that is.
uint64_t NearIn(const SpaceView& space) {
  return std::max<uint64_t>(kNear, std::abs(int64_t{space.key.offset}) + space.key.width);
}

// The bytes of the range and `margin` more on each side, as far as they are in the space's extent.
Bounds Around(const SpaceView& space, AddressRange range, uint64_t margin) {
  const uint64_t base = Raw(space.base);
  return {std::max(Raw(range.begin), base + margin) - margin - base,
          std::min(EndOf(range) + margin - base, space.extent)};
}

bool CanReachFar(const HeapView& heap) {
  const auto is_far = [](const format::Run& run) {
    if (run.first.width != 0 || run.count.width != 0 || run.count.addend > kPlainReach) return true;
    const int64_t last = run.offset + std::max<int64_t>(run.count.addend - 1, 0) * run.stride;
    const int64_t spread = run.kind == format::RunKind::kEphemerons
                               ? std::abs(int64_t{run.value_offset})
                               : int64_t{8} * HighestBit(run.pattern | 1);
    return !IsNear(run.offset - spread) || !IsNear(last + spread);
  };
  return std::ranges::any_of(std::span(heap.runs, heap.run_count), is_far) ||
         std::ranges::count(std::span(heap.rows, heap.row_count), format::RowKind::kDeferred,
                            &format::Row::kind) != 0;
}

}  // namespace

void Coalesce(PageVector<AddressRange>& ranges) {
  if (!std::ranges::is_sorted(ranges, {}, &AddressRange::begin)) {
    std::ranges::sort(ranges, {}, &AddressRange::begin);
  }
  size_t kept = 0;
  for (const AddressRange range : ranges) {
    if (range.size == 0) continue;
    if (kept == 0 || Raw(range.begin) > EndOf(ranges[kept - 1])) {
      ranges[kept++] = range;
    } else {
      AddressRange& last = ranges[kept - 1];
      last.size = std::max(EndOf(last), EndOf(range)) - Raw(last.begin);
    }
  }
  ranges.SetSize(kept);
}

// The model's visitor for one large object.
class Rescanner::WrittenSlots {
 public:
  WrittenSlots(Rescanner& rescanner, VmAddress object)
      : rescanner_(rescanner), job_(*rescanner.job_), object_(object) {}

  void Slots(const SlotRange& range) {
    const HeapView& heap = job_.model.view();
    const AddressRange first = BytesOf(heap, range.Part(0, 1));
    const uint64_t stride = std::max(range.stride, 1U);
    uint64_t done = 0;
    for (const AddressRange written : rescanner_.WrittenIn(BytesOf(heap, range))) {
      const uint64_t from =
          Raw(written.begin) < EndOf(first) ? 0 : (Raw(written.begin) - EndOf(first)) / stride + 1;
      const uint64_t begin = std::max(from, done);
      done = std::min(DivideRoundingUp(EndOf(written) - Raw(first.begin), stride), range.count);
      if (begin < done) rescanner_.Need(job_.frontier.ranges.Push(range.Part(begin, done - begin)));
      rescanner_.Step();
      if (!rescanner_.status_.ok()) return;
    }
  }

  void Claim(const Target& target, Origin /*origin*/) {
    rescanner_.Need(job_.frontier.roots.Push({target.address}));
  }

  void Note(const format::Item& item) {
    if (rescanner_.status_.ok()) rescanner_.status_ = job_.ledger.Absorb({&item, 1});
  }

  // It is changing, or is no object.
  void Fail(const Fault& /*fault*/, Origin /*origin*/) {
    rescanner_.Need(job_.frontier.objects.Push(object_));
  }

 private:
  Rescanner& rescanner_;
  Job& job_;
  const VmAddress object_;
};

void Rescanner::Reset() {
  written_.Trim();
  round_ = 0;
  unsurveyed_.Clear();
  far_objects_.Trim();
  far_places_.Clear();
}

Status Rescanner::Add(std::span<const AddressRange> written) {
  const size_t before = written_.size();
  if (!written_.Append(written)) return OutOfMemory("the ranges to rescan");
  for (AddressRange& range : std::span(written_).subspan(before)) {
    range.begin = std::min(range.begin, VmAddress{format::kAddressLimit});
    range.size = std::min(range.size, format::kAddressLimit);
  }
  return {};
}

void Rescanner::NoteMarks(const SheetSet& changed) {
  if (round_ != 0) unsurveyed_.AddAll(changed);
}

bool Rescanner::Follow(std::span<const SpaceImage> spaces) { return unsurveyed_.Extend(spaces); }

Status Rescanner::AddWork(Job& job) {
  Coalesce(written_);
  if (written_.empty()) return {};
  const PhaseScope scope(job.timings, Phase::kRescan);
  job_ = &job;
  status_ = {};
  SurveyNewMarks();
  const HeapView& heap = job.model.view();
  for (const SpaceView& space : std::span(heap.spaces, heap.space_count)) {
    space.kind == format::SpaceKind::kTyped ? RescanTyped(space) : RescanUntyped(space);
  }
  for (size_t i = 0; i < far_objects_.size() && status_.ok(); ++i) {
    const FarObject far = far_objects_[i];
    if (far.visited_in != round_ && !WrittenIn(far.reach).empty()) {
      VisitTyped(*FindSpace(heap, far.address), far.address);
    }
    Step();
  }
  written_.Clear();
  return status_;
}

std::span<const AddressRange> Rescanner::WrittenIn(AddressRange range) const {
  const auto* const first = std::ranges::upper_bound(written_, Raw(range.begin), {}, EndOf);
  return {first, std::ranges::lower_bound(first, written_.end(), range.begin + range.size, {},
                                          &AddressRange::begin)};
}

void Rescanner::Need(bool memory) {
  if (!memory && status_.ok()) status_ = OutOfMemory("the objects to rescan");
}

// Objects can be made to overlap, so neither the time nor the ranges are bounded by the heap.
void Rescanner::Step() {
  if (++steps_ % kStepsBetweenPolls != 0 || !status_.ok()) return;
  status_ = job_->frontier.ranges.size() > job_->ledger.max_items() ? job_->ledger.OverLimit()
                                                                    : job_->control.Poll();
}

void Rescanner::Rescan(VmAddress object, bool whole) {
  if (whole) return Need(job_->frontier.objects.Push(object));
  WrittenSlots visitor(*this, object);
  ScanObject(job_->model.view(), object, visitor);
}

void Rescanner::RescanUntyped(const SpaceView& space) {
  uint64_t done = 0;  // objects that start before this have been visited
  for (const AddressRange written : WrittenIn({space.base, space.extent})) {
    const Bounds bytes = Around(space, written, 0);
    uint64_t start = bytes.begin;
    if (space.kind == format::SpaceKind::kBounded) {
      FindBoundedObject(space, bytes.begin, start);
    } else if (const BlockObject object = FindBlockObject(job_->model.view(), space, bytes.begin);
               object.size != 0) {
      start = object.offset;
    }
    if (start >= done && start < bytes.begin && MarkOf(space, space.base + start).IsSet()) {
      VisitUntyped(space, start);
    }
    ForEachMarked(space, bytes.begin, bytes.end, [&](VmAddress object) {
      VisitUntyped(space, object - space.base);
      return status_.ok();
    });
    done = bytes.end;
    Step();
    if (!status_.ok()) return;
  }
}

// A mark where no object starts is left over from a freed one.
void Rescanner::VisitUntyped(const SpaceView& space, uint64_t offset) {
  Step();
  const VmAddress address = space.base + offset;
  if (space.kind == format::SpaceKind::kBounded) {
    const uint64_t size = UntypedObjectSize(job_->model.view(), space, offset);
    if (size != 0) Rescan(address, size <= kNear);
    return;
  }
  const BlockObject object = FindBlockObject(job_->model.view(), space, offset);
  if (object.size == 0 || object.offset != offset) return;
  const format::BlockClass& description = object.block_class->description;
  if (description.scan == format::Scan::kNothing) return;
  Rescan(address, object.size <= kNear ||
                      (description.scan == format::Scan::kDescriptor &&
                       !WrittenIn({address + description.descriptor_offset, 8}).empty()));
}

void Rescanner::SurveyNewMarks() {
  const HeapView& heap = job_->model.view();
  const std::span<const SpaceImage> spaces = job_->model.spaces();
  if (round_++ == 0) {
    if (!unsurveyed_.Cover(spaces)) return Need(false);
    for (uint32_t i = 0; i < spaces.size(); ++i) {
      ForEachWholeChunk(i, spaces[i], [&](const auto& chunk) { unsurveyed_.Add(chunk); });
    }
  }
  unsurveyed_.AddAll(job_->changes.in_closure());
  const size_t chunks = CanReachFar(heap) ? unsurveyed_.size() : 0;
  for (size_t i = 0; i < chunks && status_.ok(); ++i) {
    const format::ChunkSheets chunk = unsurveyed_[i];
    const SpaceView& space = heap.spaces[chunk.space];
    if (space.kind != format::SpaceKind::kTyped) continue;
    ForEachSheetRun(spaces[chunk.space].space, chunk, [&](uint64_t first, uint64_t count) {
      const uint32_t shift = space.granule_shift + 6;
      ForEachMarked(space, first << shift, (first + count) << shift, [&](VmAddress object) {
        RememberIfFar(space, object, FootprintOf(space, object).reach);
        Step();
        return status_.ok();
      });
    });
    Step();
  }
  unsurveyed_.Clear();
}

Rescanner::Footprint Rescanner::FootprintOf(const SpaceView& space, VmAddress address) const {
  const HeapView& heap = job_->model.view();
  const TypedObject object(space, address);
  Footprint footprint{{address, 1}, false, false};
  const auto include = [&](AddressRange bytes) {
    const uint64_t end = std::max(EndOf(footprint.reach), EndOf(bytes));
    footprint.reach.begin = std::min(footprint.reach.begin, bytes.begin);
    footprint.reach.size = end - Raw(footprint.reach.begin);
  };
  const auto read = [&](const format::Field& field, uint64_t& value) {
    if (!object.Read(field, value)) return false;
    if (field.width == 0) return true;
    const AddressRange bytes{address + field.offset, field.width};
    include(bytes);
    footprint.layout_written |= !WrittenIn(bytes).empty();
    return true;
  };

  uint64_t value = 0;
  if (!read(space.key, value)) return footprint;
  const RowEntry& entry = FindRow(heap, value);
  if (entry.shape == RowShape::kNone) return footprint;
  const format::Row& row = heap.rows[entry.row];
  footprint.scannable = true;
  if (row.kind != format::RowKind::kScanned && read(row.size_count, value) &&
      row.kind == format::RowKind::kDeferred) {
    const uint64_t size = SizeOf(row, value);
    include({address, size == 0 ? kNear : std::min(size, space.extent - object.offset)});
  }
  for (const format::Run& run : std::span(heap.runs + row.first_run, row.run_count)) {
    SlotRange range;
    if (!read(run.first, value) || !read(run.count, value) ||
        !RangeOfRun(heap, object, run, range)) {
      footprint.scannable = false;
    } else if (range.count != 0) {
      include(BytesOf(heap, range));
    }
  }
  return footprint;
}

Rescanner::FarObject* Rescanner::RememberIfFar(const SpaceView& space, VmAddress address,
                                               AddressRange reach) {
  const uint64_t near = NearIn(space);
  if (address - reach.begin <= near && EndOf(reach) - Raw(address) <= near) return nullptr;
  uint64_t* const place = far_places_.Insert(address);
  if (place == nullptr || (*place == 0 && !far_objects_.Push({address}))) {
    Need(false);
    return nullptr;
  }
  if (*place == 0) *place = far_objects_.size();
  FarObject& far = far_objects_[*place - 1];
  far.reach = reach;
  return &far;
}

void Rescanner::RescanTyped(const SpaceView& space) {
  uint64_t done = 0;
  for (const AddressRange written : WrittenIn({space.base, space.extent})) {
    const Bounds bytes = Around(space, written, NearIn(space));
    ForEachMarked(space, std::max(bytes.begin, done), bytes.end, [&](VmAddress object) {
      VisitTyped(space, object);
      Step();
      return status_.ok();
    });
    done = bytes.end;
    Step();
    if (!status_.ok()) return;
  }
}

void Rescanner::VisitTyped(const SpaceView& space, VmAddress address) {
  const Footprint footprint = FootprintOf(space, address);
  FarObject* const far = RememberIfFar(space, address, footprint.reach);
  if (far != nullptr) far->visited_in = round_;
  if (!footprint.scannable || WrittenIn(footprint.reach).empty()) return;

  // A mark on what has become a redirect ends every search for the object that it stands for.
  const HeapView& heap = job_->model.view();
  const TypedObject object(space, address);
  if (const format::Row* redirect = heap.has_redirects ? RedirectOf(heap, object) : nullptr) {
    if (uint64_t back = 0; object.ReadSize(*redirect, back)) {
      Need(job_->frontier.roots.Push({address + (0 - back)}));
    }
    return;
  }
  Rescan(address, far == nullptr || footprint.layout_written);
}

}  // namespace gcoffload
