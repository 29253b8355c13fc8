#include "client/lib/session/tables_segment.h"

namespace gcoffload::client {
namespace {

// Sparse. It bounds a closure at about 2^29 roots.
constexpr uint64_t kSize = uint64_t{8} << 30;
// Bytes past the types that are not worth giving back.
constexpr uint64_t kAlwaysKept = 1 << 20;

}  // namespace

Status TablesSegment::Create(Segment& segment) { return mapping_.Create(kSize, segment); }

// Calls visit(entries, their table, its capacity).
template <typename Visit>
void TablesSegment::ForEachTypeTable(const HeapImage& image, Visit visit) {
  visit(image.encodings, description_.encodings, type_capacities_[0]);
  visit(image.rows, description_.rows, type_capacities_[1]);
  visit(image.runs, description_.runs, type_capacities_[2]);
  visit(image.block_classes, description_.block_classes, type_capacities_[3]);
  visit(image.changed_rows, description_.changed_rows, type_capacities_[4]);
}

void TablesSegment::LayOutTypes(const HeapImage& image) {
  types_end_ = sizeof description_;
  ForEachTypeTable(image, [&](auto entries, format::Table& table, uint64_t& capacity) {
    table = {SegmentOffset{types_end_}, 0};
    capacity = 2 * entries.size() + 64;
    if (&table == &description_.changed_rows) capacity += 2 * image.rows.size();
    types_end_ += capacity * sizeof entries[0];
  });
  mapping_.DiscardFrom(sizeof description_);
  populated_ = types_end_;
}

Status TablesSegment::WriteTypes(const HeapImage& image) {
  bool fits = description_.model_lineage == image.model_lineage;
  ForEachTypeTable(image, [&](auto entries, format::Table&, uint64_t capacity) {
    fits &= entries.size() <= capacity;
  });
  if (!fits) LayOutTypes(image);
  const uint64_t rows_before = description_.rows.count;
  for (const uint32_t row : image.changed_rows.subspan(description_.changed_rows.count)) {
    if (row < rows_before)
      mapping_.At<format::Row>(description_.rows.offset)[row] = image.rows[row];
  }
  Status status;
  ForEachTypeTable(
      image, [&]<typename Entry>(std::span<const Entry> entries, format::Table& table, uint64_t) {
        const std::span<const Entry> fresh = entries.subspan(table.count);
        const uint64_t offset = Raw(table.offset) + table.count * sizeof(Entry);
        if (status.ok()) status = mapping_.Populate(offset, fresh.size_bytes());
        if (!status.ok()) return;
        std::ranges::copy(fresh, mapping_.At<Entry>(SegmentOffset{offset}));
        table.count = entries.size();
      });
  description_.model_lineage = image.model_lineage;
  description_.model_revision = image.model_revision;
  return status;
}

Status TablesSegment::Extend(uint64_t bytes) {
  end_ += bytes;
  most_in_cycle_ = std::max(most_in_cycle_, end_);
  if (end_ <= populated_) return {};
  GCO_RETURN_IF_ERROR(mapping_.Populate(populated_, end_ - populated_));
  populated_ = RoundUp(end_, PageSize());
  return {};
}

Status TablesSegment::WriteSpace(const SpaceImage& image, format::Space& space) {
  space.chunks = BeginTable();
  GCO_RETURN_IF_ERROR(Append(image.chunks, space.chunks));
  space.blocks = BeginTable();
  Status status;
  ForEachCommittedBlocks(image, image.blocks.size(), [&](uint64_t first, uint64_t count) {
    if (status.ok()) status = Append(image.blocks.subspan(first, count), space.blocks);
  });
  return status;
}

Status TablesSegment::Describe(const HeapImage& image, const ExchangeSegment& exchange) {
  if (description_.model_revision != image.model_revision) GCO_RETURN_IF_ERROR(WriteTypes(image));
  end_ = types_end_;
  most_in_cycle_ = end_;
  std::array<format::Space, format::kMaxSpaces> spaces;
  for (size_t i = 0; i < exchange.spaces().size(); ++i) {
    spaces[i] = exchange.spaces()[i].space;
    GCO_RETURN_IF_ERROR(WriteSpace(exchange.spaces()[i], spaces[i]));
  }
  description_.spaces = BeginTable();
  GCO_RETURN_IF_ERROR(
      Append<format::Space>({spaces.data(), exchange.spaces().size()}, description_.spaces));
  description_.ranges = BeginTable();
  GCO_RETURN_IF_ERROR(Append(image.ranges, description_.ranges));
  spaces_end_ = end_;

  description_.magic = format::kMagic;
  description_.version = format::kVersion;
  description_.concurrent = image.concurrent;
  description_.outside = image.outside;
  description_.census = image.census;
  description_.list = ExchangeSegment::kList;
  description_.list_capacity = ExchangeSegment::kListCapacity;
  description_.changes = exchange.changes();
  *mapping_.At<format::Description>({}) = description_;
  return {};
}

void TablesSegment::EndCycle() {
  const uint64_t kept = types_end_ + 2 * (most_in_cycle_ - types_end_) + kAlwaysKept;
  if (populated_ <= kept) return;
  mapping_.DiscardFrom(most_in_cycle_);
  populated_ = RoundUp(most_in_cycle_, PageSize());
}

}  // namespace gcoffload::client
