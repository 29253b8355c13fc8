// gcoffload.h: collecting, and reading the marks.
#include "client/lib/api/errors.h"
#include "client/lib/cycle/collection.h"
#include "kernels/model/scan.h"

using namespace gcoffload;
using namespace gcoffload::client;
using format::RootKind;

namespace {

RootBuffer& BufferOf(gco_roots* roots) { return *reinterpret_cast<RootBuffer*>(roots); }

// A root that was not added is a live object lost, whether or not the VM looks at the result.
template <typename Add>
gco_status AddRoots(const char* function, gco_roots* roots, const void* array, size_t count,
                    Add add) {
  GCO_TRY(NotNull(function, {roots}));
  RootBuffer& buffer = BufferOf(roots);
  const size_t before = buffer.roots.size();
  Status status = count == 0 ? Status() : NotNull(function, {array});
  if (status.ok()) status = add(buffer);
  buffer.timing.objects += buffer.roots.size() - before;
  buffer.failed |= !status.ok();
  return Result(status);
}

Status AddSlotsInSpace(VmAddress first, uint64_t count, uint32_t width, uint8_t encoding,
                       PageVector<format::Root>& roots) {
  for (uint64_t part = 0; count > 0; count -= part, first = first + part * width) {
    part = std::min<uint64_t>(count, UINT32_MAX);
    if (!roots.Push({first, static_cast<uint32_t>(part), RootKind::kSlots, encoding})) {
      return OutOfMemory("roots");
    }
  }
  return {};
}

// A stack that is scanned conservatively has red zones in it.
__attribute__((no_sanitize("address", "thread"))) uint64_t ReadSlot(const void* slots, size_t index,
                                                                    uint32_t width) {
  using Wide [[gnu::aligned(1), gnu::may_alias]] = uint64_t;
  using Narrow [[gnu::aligned(1), gnu::may_alias]] = uint32_t;
  return width == 8 ? static_cast<const Wide*>(slots)[index]
                    : static_cast<const Narrow*>(slots)[index];
}

Status AddSlotsOutside(const Heap& heap, const void* slots, size_t count, format::Encoding encoding,
                       PageVector<format::Root>& roots) {
  if (encoding.mask == 0) encoding.mask = ~uint64_t{0};
  const bool conservative = IsConservative(encoding);
  // Most words of a stack or a data segment point nowhere, and need not travel.
  const bool only_spaces = conservative && heap.options().outside != GCO_POLICY_DEFER &&
                           heap.model().image().ranges.empty();
  for (size_t i = 0; i < count; ++i) {
    const uint64_t raw = ReadSlot(slots, i, encoding.width);
    if (!IsReference(encoding, raw)) continue;
    const VmAddress address = Decode(encoding, raw);
    if (only_spaces && heap.FindSpace(address) == nullptr) continue;
    if (!roots.Push(
            {address, 0, conservative ? RootKind::kConservativeReference : RootKind::kReference})) {
      return OutOfMemory("roots");
    }
  }
  return {};
}

}  // namespace

gco_status gco_prepare(gco_heap* heap, uint32_t flags) {
  GCO_TRY(NotNull(__func__, {heap}));
  return Result(heap->collection.Prepare(flags));
}

gco_roots* gco_roots_begin(gco_heap* heap, uint32_t worker) {
  RootBuffer* const buffer = heap != nullptr ? heap->collection.BeginRoots(worker) : nullptr;
  if (buffer == nullptr) {
    Result({Code::kInvalidArgument,
            "no cycle has begun, a closure is running, or the heap has no worker %u", worker});
  }
  return reinterpret_cast<gco_roots*>(buffer);
}

gco_status gco_roots_add(gco_roots* roots, const void* const* references, size_t count) {
  return AddRoots(__func__, roots, references, count, [&](RootBuffer& buffer) -> Status {
    if (!buffer.roots.Reserve(buffer.roots.size() +
                              std::min<size_t>(count, format::kAddressLimit))) {
      return OutOfMemory("roots");
    }
    format::Root* end = buffer.roots.end();
    for (const void* reference : std::span(references, count)) {
      *end = {AddressOf(reference)};
      end += reference != nullptr;
    }
    buffer.roots.SetSize(end - buffer.roots.begin());
    return {};
  });
}

gco_status gco_roots_add_slots(gco_roots* roots, const void* slots, size_t count,
                               uint32_t encoding) {
  return AddRoots(__func__, roots, slots, count, [&](RootBuffer& buffer) -> Status {
    const auto encodings = buffer.heap->model().image().encodings;
    if (encoding >= encodings.size()) {
      return {Code::kInvalidArgument, "there is no encoding %u", encoding};
    }
    if (count > GCO_MAX_ROOT_SLOTS ||
        count * encodings[encoding].width > UINTPTR_MAX - Raw(AddressOf(slots))) {
      return {Code::kInvalidArgument,
              "%zu slots at %p are over the limit of 2^36, or run past the last address", count,
              slots};
    }
    if (buffer.heap->FindSpace(AddressOf(slots)) == nullptr) {
      return AddSlotsOutside(*buffer.heap, slots, count, encodings[encoding], buffer.roots);
    }
    return AddSlotsInSpace(AddressOf(slots), count, encodings[encoding].width,
                           static_cast<uint8_t>(encoding), buffer.roots);
  });
}

void gco_roots_end(gco_roots* roots) {
  if (roots == nullptr) return;
  RootBuffer& buffer = BufferOf(roots);
  buffer.ended = Clock::now();
  buffer.timing.time += buffer.ended - std::exchange(buffer.began, buffer.ended);
}

uint64_t* gco_space_preset_marks(gco_space* space) {
  return space != nullptr ? space->heap->collection.PresetMarks(*space) : nullptr;
}

gco_status gco_space_preset_range(gco_space* space, const void* address, size_t size) {
  GCO_TRY(NotNull(__func__, {space}));
  return Result(space->heap->collection.PresetRange(*space, {AddressOf(address), size}));
}

gco_status gco_note_write(gco_heap* heap, const void* address, size_t size) {
  GCO_TRY(NotNull(__func__, {heap}));
  return Result(heap->collection.NoteWrite({AddressOf(address), size}));
}

gco_status gco_pre_closure(gco_heap* heap) {
  GCO_TRY(NotNull(__func__, {heap}));
  return Result(heap->collection.PreClosure());
}

gco_status gco_closure(gco_heap* heap, uint32_t strong, gco_list* deferred) {
  GCO_TRY(NotNull(__func__, {heap}));
  return Result(heap->collection.Closure(strong, deferred));
}

gco_status gco_post_closure(gco_heap* heap, uint32_t strengths, gco_list* dead) {
  GCO_TRY(NotNull(__func__, {heap, dead}));
  return Result(heap->collection.PostClosure(strengths, *dead));
}

gco_status gco_find_slots(gco_heap* heap, const gco_slot_query* query, gco_slots* found) {
  GCO_TRY(NotNull(__func__, {heap, found}));
  gco_slot_query copy;
  GCO_TRY(ReadStruct("gco_slot_query", query, copy));
  if (copy.region_count != 0) GCO_TRY(NotNull(__func__, {copy.targets}));
  return Result(heap->collection.FindSlots(
      {AddressOf(copy.base), copy.targets, copy.region_count, copy.region_shift, copy.encoding},
      *found));
}

gco_status gco_note_time(gco_heap* heap, uint32_t phase, uint64_t nanoseconds) {
  GCO_TRY(NotNull(__func__, {heap}));
  return Result(heap->collection.NoteTime(phase, nanoseconds));
}

gco_status gco_release(gco_heap* heap) {
  GCO_TRY(NotNull(__func__, {heap}));
  return Result(heap->collection.Release());
}

int gco_is_marked(const gco_heap* heap, const void* object) {
  const gco_space* space = heap != nullptr ? heap->FindSpace(AddressOf(object)) : nullptr;
  return space == nullptr || space->IsMarked(AddressOf(object));
}

gco_status gco_census_get(const gco_heap* heap, gco_census_result* result) {
  GCO_TRY(NotNull(__func__, {heap}));
  gco_census_result last{};
  GCO_TRY(heap->collection.LastCensus(last));
  return Result(WriteStruct("gco_census_result", last, result));
}

gco_status gco_census(gco_heap* heap, const gco_census_desc* desc) {
  GCO_TRY(NotNull(__func__, {heap}));
  gco_census_desc copy;
  GCO_TRY(ReadStruct("gco_census_desc", desc, copy));
  const size_t rows = copy.rows_seen != nullptr ? heap->model().image().rows.size() : 0;
  if (copy.row_capacity < rows || copy.region_shift >= 64) {
    return Result({Code::kInvalidArgument,
                   "row_capacity must be at least %zu, and region_shift below 64", rows});
  }
  return Result(heap->collection.Census({{AddressOf(copy.address), copy.size},
                                         copy.region_shift,
                                         copy.live_bytes,
                                         {copy.rows_seen, rows}}));
}

gco_status gco_verify(gco_heap* heap) try {
  GCO_TRY(NotNull(__func__, {heap}));
  const Status status = heap->collection.Verify();
  return status.code() == Code::kInternal ? Result(GCO_ERROR_VERIFY, status.message())
                                          : Result(status);
} catch (const std::bad_alloc&) {
  return Result(OutOfMemory("the reference marker"));
}
