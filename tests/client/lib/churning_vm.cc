#include "tests/client/lib/churning_vm.h"

#include <algorithm>
#include <atomic>
#include <gcoffload.hpp>

namespace gcoffload::test {
namespace {

constexpr uint64_t kLotSize = 12 << 10;
// So that a few lots fill a chunk, and the heap keeps growing into new ones.
constexpr uint64_t kLotSpacing = 512 << 10;
constexpr uint64_t kSizes[] = {32, 48, 48, 256, 256, 1536, kLotSize};
constexpr uint64_t kGranule = 8;

uint64_t Bits(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

ChurningVm::ChurningVm(gco_heap_options options, gco_space_kind kind, Barrier barrier,
                       uint64_t seed)
    : kind_(kind), barrier_(barrier), random_(seed) {
  gco::Check(gco_heap_create(&options, &heap_));
  gco_space_desc space{.struct_size = sizeof space, .kind = kind, .size = 1 << 30};
  if (barrier == Barrier::kCards) space.flags = GCO_SPACE_CARDS;
  if (barrier == Barrier::kKernel) space.flags = GCO_SPACE_TRACK_WRITES;
  if (kind == GCO_SPACE_TYPED) space.key.width = 8;
  gco::Check(gco_space_create(heap_, &space, &space_));
  gco::Check(gco_space_info_get(space_, &info_));
  gco_encoding_desc pointers{sizeof pointers};
  if (kind != GCO_SPACE_TYPED) pointers.flags = GCO_ENCODING_CONSERVATIVE;
  gco::Check(gco_encoding_add(heap_, &pointers, nullptr));
  root_ = New(256);
  FinishBuilding();
}

std::byte* ChurningVm::BytesOf(size_t lot) const {
  return static_cast<std::byte*>(info_.base) + lot * kLotSpacing;
}

uint64_t ChurningVm::LoadType(uint64_t bytes) {
  if (kind_ == GCO_SPACE_BLOCKS) {
    const gco_block_class_desc objects{
        .struct_size = sizeof objects, .object_size = bytes, .scan = GCO_SCAN_ALL};
    uint32_t number = 0;
    gco::Check(gco_block_class_add(heap_, &objects, &number));
    return number;
  }
  const gco_run slots{.struct_size = sizeof slots,
                      .offset = sizeof(Object),
                      .count = {.offset = offsetof(Object, slot_count), .width = 8}};
  const gco_row_desc row{
      .struct_size = sizeof row, .key = ++last_key_, .run_count = 1, .runs = &slots};
  gco::Check(gco_row_add(heap_, &row, nullptr));
  return last_key_;
}

ChurningVm::Lot& ChurningVm::TakeLot(uint64_t bytes) {
  const size_t number = std::ranges::find(lots_, 0, &Lot::object_size) - lots_.begin();
  if (number == lots_.size()) lots_.emplace_back();
  Lot& lot = lots_[number] = {bytes, LoadType(bytes)};
  gco::Check(gco_space_commit(space_, BytesOf(number), kLotSize));
  if (kind_ == GCO_SPACE_BLOCKS) {
    gco::Check(
        gco_space_set_span(space_, BytesOf(number), kLotSize, static_cast<uint32_t>(lot.key)));
  }
  for (uint64_t offset = 0; offset < kLotSize; offset += bytes) {
    lot.unused.push_back(reinterpret_cast<Object*>(BytesOf(number) + offset));
  }
  return lot;
}

void ChurningVm::SetBounds(const Object* object, uint64_t bytes, bool allocated) const {
  if (kind_ != GCO_SPACE_BOUNDED) return;
  const auto set = [&](uint64_t gco_bounds::*bits, uint64_t granule) {
    uint64_t& word = info_.bounds[granule / 64].*bits;
    word = (word & ~(uint64_t{1} << granule % 64)) | uint64_t{allocated} << granule % 64;
  };
  const uint64_t first = (Bits(object) - Bits(info_.base)) / kGranule;
  set(&gco_bounds::starts, first);
  set(&gco_bounds::ends, first + bytes / kGranule - 1);
}

void ChurningVm::Write(void* word, uint64_t value) {
  *static_cast<volatile uint64_t*>(word) = value;
  if (barrier_ == Barrier::kCards) {
    std::atomic_ref(info_.cards[(Bits(word) - Bits(info_.base)) >> info_.card_shift])
        .store(1, std::memory_order_release);
  }
  // Between cycles this is refused, and not needed.
  if (barrier_ == Barrier::kNotes) gco_note_write(heap_, word, sizeof value);
}

// The header keeps its rubbish until FinishBuilding.
ChurningVm::Object* ChurningVm::New(uint64_t bytes) {
  const auto has_room = [&](const Lot& lot) {
    return lot.object_size == bytes && !lot.unused.empty();
  };
  const auto open = std::ranges::find_if(lots_, has_room);
  Lot& lot = open != lots_.end() ? *open : TakeLot(bytes);
  Object* const object = lot.unused.back();
  lot.unused.pop_back();
  SetBounds(object, bytes, true);
  const uint64_t slots = (bytes - sizeof(Object)) / sizeof(void*);
  for (uint64_t i = 0; i < slots; ++i) Write(static_cast<void*>(&object->slot(i)), 0);
  graph_[object].resize(slots);
  half_built_.push_back(object);
  return object;
}

void ChurningVm::FinishBuilding() {
  for (Object* object : std::exchange(half_built_, {})) {
    Write(&object->key, lots_[(Bits(object) - Bits(info_.base)) / kLotSpacing].key);
    Write(&object->slot_count, graph_.at(object).size());
  }
}

void ChurningVm::Store(Object* object, uint64_t index, Object* value) {
  if (Object* const before = std::exchange(graph_.at(object).at(index), value)) {
    overwritten_.insert(before);
  }
  Write(static_cast<void*>(&object->slot(index)), Bits(value));
}

// Rubbish that looks like keys, lengths, and references to anywhere.
void ChurningVm::Free(Object* object) {
  const size_t number = (Bits(object) - Bits(info_.base)) / kLotSpacing;
  Lot& lot = lots_[number];
  graph_.erase(object);
  SetBounds(object, lot.object_size, false);
  auto* const words = reinterpret_cast<uint64_t*>(object);
  for (uint64_t i = 0; i < std::min<uint64_t>(lot.object_size / 8, 8); ++i) {
    const uint64_t anywhere = Bits(BytesOf(Below(lots_.size() + 8))) + Below(kLotSize / 4) * 4;
    Write(&words[i], i < 2 && Below(4) != 0 ? Below(last_key_ + 4) : anywhere);
  }
  lot.unused.push_back(object);
  if (lot.unused.size() < kLotSize / lot.object_size) return;
  lot = {};
  if (kind_ == GCO_SPACE_BLOCKS) {
    gco::Check(gco_space_set_span(space_, BytesOf(number), kLotSize, GCO_CLASS_FREE));
  }
  if (Below(2) == 0) gco::Check(gco_space_decommit(space_, BytesOf(number), kLotSize));
}

void ChurningVm::FreeGarbage(const Objects& spared) {
  FinishBuilding();
  const Objects live = Reachable();
  std::vector<Object*> dead;
  for (const auto& [object, slots] : graph_) {
    if (!live.contains(object) && !spared.contains(object)) dead.push_back(object);
  }
  for (Object* object : dead) Free(object);
}

ChurningVm::Object* ChurningVm::Wander() {
  Object* object = root_;
  for (uint64_t steps = Below(8); steps > 0; --steps) {
    const std::vector<Object*>& slots = graph_.at(object);
    const auto next = std::find_if(slots.begin() + static_cast<ptrdiff_t>(Below(slots.size())),
                                   slots.end(), std::identity());
    if (next != slots.end()) object = *next;
  }
  return object;
}

void ChurningVm::Mutate(int steps) {
  for (; steps > 0; --steps) {
    Object* const to = Wander();
    const uint64_t index = Below(graph_.at(to).size());
    const uint64_t choice = Below(16);
    if (choice == 0) {
      FinishBuilding();
    } else if (choice < 8) {
      Object* const fresh = New(kSizes[Below(std::size(kSizes) - (Below(3) == 0 ? 0 : 1))]);
      Store(fresh, 0, graph_.at(to)[index]);
      Store(to, index, fresh);
    } else if (choice < 10) {
      Store(to, index, Wander());
    } else {
      // The way to hide an object from a marker.
      Object* const from = Wander();
      const std::vector<Object*>& slots = graph_.at(from);
      const auto moved = std::ranges::find_if(slots, std::identity());
      if (moved == slots.end()) continue;
      Store(to, index, *moved);
      Store(from, moved - slots.begin(), nullptr);
    }
  }
}

void ChurningVm::AddRoots(const Objects& objects) const {
  const std::vector<const void*> references(objects.begin(), objects.end());
  gco_roots* const roots = gco_roots_begin(heap_, 0);
  gco::Check(gco_roots_add(roots, references.data(), references.size()));
  gco_roots_end(roots);
}

ChurningVm::Objects ChurningVm::Reachable() const {
  Objects reached{root_};
  for (std::vector<Object*> stack{root_}; !stack.empty();) {
    const std::vector<Object*>& slots = graph_.at(stack.back());
    stack.pop_back();
    for (Object* child : slots) {
      if (child != nullptr && reached.insert(child).second) stack.push_back(child);
    }
  }
  return reached;
}

size_t ChurningVm::CountUnmarked(const Objects& objects) const {
  return std::ranges::count_if(objects,
                               [&](const Object* object) { return !gco_is_marked(heap_, object); });
}

}  // namespace gcoffload::test
