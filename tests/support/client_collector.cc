#include "tests/support/client_collector.h"

#include <bit>
#include <cstring>
#include <utility>

namespace gcoffload::test {
namespace {

void* PointerTo(VmAddress address) { return reinterpret_cast<void*>(Raw(address)); }
gco_field ToApi(const format::Field& field) { return std::bit_cast<gco_field>(field); }

Status StatusOf(gco_status status) {
  if (status == GCO_OK) return {};
  return {status == GCO_ERROR_HEAP ? Code::kDataLoss : Code::kInternal, "%s", gco_last_error()};
}

void Copy(const gco_list& list, std::vector<format::Item>& items) {
  items.clear();
  for (const gco_item& item : std::span(list.items, list.count)) {
    items.push_back(std::bit_cast<format::Item>(item));
  }
}

}  // namespace

Status ClientCollector::Load(const TestHeap& heap) {
  source_ = &heap;
  options.socket_dir = socket_dir_.c_str();
  options.outside = static_cast<uint32_t>(heap.outside);
  heap_.emplace(options);
  for (const format::Range& range : heap.ranges) {
    gco::Check(gco_range_add(heap_->get(), PointerTo(range.addresses.begin), range.addresses.size,
                             static_cast<gco_policy>(range.policy)));
  }
  LoadTypes();
  for (const TestHeap::Space& space : heap.spaces) LoadSpace(space);
  if (const format::Census& census = heap.census; census.enabled != 0) {
    const gco_census_options request{sizeof request, census.region_shift, census.header_mask,
                                     census.usual_header, census.header_offset};
    gco::Check(gco_census_request(heap_->get(), &request));
  }
  return {};
}

void ClientCollector::LoadTypes() {
  for (const format::Encoding& e : source_->encodings) {
    heap().Add(gco_encoding_desc{sizeof(gco_encoding_desc), e.flags, e.width, e.shift, e.base,
                                 e.mask, e.tag_mask, e.tag_value, e.weak_mask, e.weak_value,
                                 e.weak_strength});
  }
  // For conservative roots.
  heap().Add(gco_encoding_desc{sizeof(gco_encoding_desc), GCO_ENCODING_CONSERVATIVE});
  source_rows_.clear();
  for (const format::Row& row : source_->rows) {
    if (row.kind == format::RowKind::kRemoved) continue;
    source_rows_.push_back(&row - source_->rows.data());
    std::vector<gco_run> runs;
    for (const format::Run& run : std::span(source_->runs).subspan(row.first_run, row.run_count)) {
      runs.push_back({sizeof(gco_run), static_cast<uint32_t>(run.kind), run.offset, run.stride,
                      run.pattern, ToApi(run.first), ToApi(run.count), run.encoding, run.strength,
                      run.value_offset});
    }
    heap().Add(gco_row_desc{sizeof(gco_row_desc), static_cast<uint32_t>(row.kind), row.key,
                            ToApi(row.size_count), row.size_base, row.size_scale,
                            row.size_alignment, row.run_count, runs.data(),
                            PointerTo(row.keep_alive)});
  }
  for (const format::BlockClass& c : std::span(source_->block_classes).subspan(1)) {
    heap().Add(gco_block_class_desc{sizeof(gco_block_class_desc), c.flags, c.object_size,
                                    static_cast<uint32_t>(c.scan), c.encoding, c.scan_bytes,
                                    c.bitmap, c.period, c.descriptor_offset});
  }
}

void ClientCollector::LoadSpace(const TestHeap::Space& source) {
  const format::Space& layout = source.space;
  gco::Space& space = spaces_.emplace_back(heap().CreateSpace(
      {.struct_size = sizeof(gco_space_desc),
       .flags = layout.flags | uint32_t{GCO_SPACE_SMALL_PAGES},  // the bits are the same
       .kind = static_cast<uint32_t>(layout.kind),
       .memory = GCO_MEMORY_RESERVED,
       .address = PointerTo(layout.base),
       .size = layout.size,
       .granule = 1U << layout.granule_shift,
       .block_size = layout.kind == format::SpaceKind::kBounded ? 0 : 1U << layout.block_shift,
       .key = ToApi(layout.key)}));
  for (const AddressRange& stretch : source.Stretches()) {
    space.Commit(PointerTo(stretch.begin), stretch.size);
    std::memcpy(PointerTo(stretch.begin), source_->BytesAt(stretch.begin), stretch.size);
  }
  for (uint64_t i = 0; i < source.blocks.size(); ++i) {
    const format::Block& block = source.blocks[i];
    if (layout.kind == format::SpaceKind::kBounded) {
      space.info().bounds[i] = std::bit_cast<gco_bounds>(block);
    } else if (block.block_class != 0 && block.blocks_before == 0) {
      space.SetSpan(space.base() + (i << layout.block_shift), block.span_size, block.block_class);
    }
  }
  for (uint32_t i = 0; i < format::kMaxDisplacement; ++i) {
    if ((layout.displacements[i / 64] >> i % 64 & 1) == 0) continue;
    gco::Check(gco_space_add_displacement(space.get(), i));
  }
}

void ClientCollector::MakeWrites(const Step& step, bool in_cycle) {
  for (const Write& write : step.writes) {
    std::memcpy(PointerTo(write.address), &write.value, write.width);
    const gco_space_info& info = spaces_[source_->SpaceIndexOf(write.address)].info();
    const uint64_t offset = Raw(write.address) - reinterpret_cast<uintptr_t>(info.base);
    if (in_cycle) {
      gco::Check(gco_note_write(heap().get(), PointerTo(write.address), write.width));
    } else if (info.cards != nullptr) {
      info.cards[offset >> info.card_shift] = 1;
      info.cards[(offset + write.width - 1) >> info.card_shift] = 1;
    }
  }
}

Status ClientCollector::Prepare(const Step& step) {
  MakeWrites(step, false);
  heap().Maintain();
  rooted_ = false;
  before_phase();
  return StatusOf(gco_prepare(heap().get(), step.keep_marks ? GCO_CYCLE_KEEP_MARKS : 0));
}

Status ClientCollector::GiveInput(const Step& step) {
  MakeWrites(step, true);
  for (const VmAddress object : step.preset_marks) {
    const size_t index = source_->SpaceIndexOf(object);
    SetMark(source_->spaces[index].space, gco_space_preset_marks(spaces_[index].get()), object);
  }
  uint32_t worker = 0;
  for (const format::Root& root : step.roots) {
    gco_roots* const roots = gco_roots_begin(heap().get(), ++worker % options.workers);
    const void* const address = PointerTo(root.address);
    if (root.kind == format::RootKind::kReference) gco_roots_add(roots, &address, 1);
    if (root.kind == format::RootKind::kSlots)
      gco_roots_add_slots(roots, address, root.count, root.encoding);
    if (root.kind == format::RootKind::kConservativeReference) {
      gco_roots_add_slots(roots, &address, 1, static_cast<uint32_t>(source_->encodings.size()));
    }
    gco_roots_end(roots);
  }
  if (!std::exchange(rooted_, true)) {
    before_phase();
    GCO_RETURN_IF_ERROR(StatusOf(gco_pre_closure(heap().get())));
  }
  return {};
}

Status ClientCollector::FindSlots(const Step& step, std::vector<VmAddress>& found) {
  GCO_RETURN_IF_ERROR(GiveInput(step));
  const auto& [base, targets, shift, encoding] = step.search;
  const gco_slot_query query{sizeof query,   encoding,       PointerTo(base),
                             targets.data(), targets.size(), shift};
  gco_slots listed{};
  before_phase();
  GCO_RETURN_IF_ERROR(StatusOf(gco_find_slots(heap().get(), &query, &listed)));
  for (void* const slot : std::span(listed.slots, listed.slot_count)) {
    found.push_back(std::bit_cast<VmAddress>(slot));
  }
  for (void* const object : std::span(listed.unreadable, listed.unreadable_count)) {
    found.push_back(std::bit_cast<VmAddress>(object) + format::kWholeObject);
  }
  return {};
}

Status ClientCollector::Closure(const Step& step, std::vector<format::Item>& deferred) {
  GCO_RETURN_IF_ERROR(GiveInput(step));
  gco_list list{};
  before_phase();
  GCO_RETURN_IF_ERROR(StatusOf(gco_closure(heap().get(), step.strengths, &list)));
  Copy(list, deferred);
  if (source_->census.enabled != 0) GCO_RETURN_IF_ERROR(AddCensus(deferred));
  return (options.flags & GCO_HEAP_VERIFIABLE) != 0 ? StatusOf(gco_verify(heap().get())) : Status();
}

Status ClientCollector::AddCensus(std::vector<format::Item>& items) {
  using enum format::ItemKind;
  gco_census_result census{sizeof census};
  GCO_RETURN_IF_ERROR(StatusOf(gco_census_get(heap().get(), &census)));
  for (const gco_region& region : std::span(census.regions, census.region_count)) {
    items.push_back({.target = std::bit_cast<VmAddress>(region.address),
                     .value = VmAddress{region.live_bytes},
                     .kind = kLiveBytes});
  }
  for (const uint32_t row : std::span(census.rows, census.row_count)) {
    items.push_back({.value = VmAddress{source_rows_.at(row)}, .kind = kRowSeen});
  }
  for (void* const object : std::span(census.matches, census.match_count)) {
    items.push_back({.object = std::bit_cast<VmAddress>(object), .kind = kMatch});
  }
  return {};
}

Status ClientCollector::PostClosure(uint32_t strengths, std::vector<format::Item>& dead) {
  gco_list list{};
  before_phase();
  const gco_status status = gco_post_closure(heap().get(), strengths, &list);
  Copy(list, dead);
  return StatusOf(status);
}

std::vector<const uint64_t*> ClientCollector::Marks() {
  std::vector<const uint64_t*> marks;
  marks.reserve(spaces_.size());
  for (const gco::Space& space : spaces_) marks.push_back(space.info().marks);
  return marks;
}

Status ClientCollector::Release(uint64_t& marked_objects) {
  before_phase();
  GCO_RETURN_IF_ERROR(StatusOf(gco_release(heap().get())));
  const gco_report& report = reports.emplace_back(heap().Report());
  marked_objects = report.marked_objects;
  if (report.engine == engine_.value_or(static_cast<gco_engine>(report.engine))) return {};
  return {Code::kInternal, "it ran on %s: %s", gco_engine_name(report.engine), report.reason};
}

void ClientCollector::Unload() {
  spaces_.clear();
  heap_.reset();
}

gco_report ClientCollector::Collect() {
  std::vector<format::Item> deferred;
  uint64_t marked_objects = 0;
  Status status = Prepare({});
  if (status.ok()) status = Closure(source_->script.front(), deferred);
  const Status released = Release(marked_objects);
  if (!status.ok() || !released.ok())
    throw std::runtime_error((status.ok() ? released : status).message());
  return reports.back();
}

}  // namespace gcoffload::test
