#include "daemon/tenant/heap_reader.h"

#include <cinttypes>

#include "kernels/model/validate.h"

namespace gcoffload::daemon {
namespace {

// More of a list in one part would save no calls worth the memory.
constexpr uint64_t kMostItemsInPart = 1 << 20;

Status OverLimit(const char* what, uint64_t amount, Refusal setting, uint64_t limit) {
  return Status(Code::kResourceExhausted, "%s, %" PRIu64 ", is over %s, %" PRIu64, what, amount,
                NameOf(setting), limit)
      .For(setting);
}

}  // namespace

Status HeapReader::CheckTableBytes(const char* name, uint64_t bytes) const {
  if (bytes > limits_.table_bytes) {
    return OverLimit("the size of the tables", bytes, Refusal::kMaxTables, limits_.table_bytes);
  }
  return tables_->CheckBacked(name, bytes);
}

template <typename Entry>
Status HeapReader::Take(const char* name, const format::Table& table, uint64_t most,
                        std::span<const Entry>& entries) {
  GCO_RETURN_IF_ERROR(CheckCount(name, table.count, most));
  GCO_RETURN_IF_ERROR(Find(name, table, entries));
  table_bytes_ += entries.size_bytes();
  return CheckTableBytes("tables", table_bytes_);
}

template <typename Entry>
Status HeapReader::Copy(const char* name, const format::Table& table, uint64_t most,
                        PageVector<Entry>& copy) {
  std::span<const Entry> entries;
  GCO_RETURN_IF_ERROR(Take(name, table, most, entries));
  return copy.Assign(entries) ? Status() : OutOfMemory(name);
}

Status HeapReader::ReadDescription(format::Description& description) const {
  if (const auto given = tables_->mapping().bytes().Array<format::Description>({}, 1)) {
    description = given->front();
  }
  std::atomic_signal_fence(std::memory_order_seq_cst);  // all below reads the copy
  if (description.magic != format::kMagic) {
    return {Code::kInvalidArgument, "the tables segment does not begin with a description"};
  }
  if (description.version != format::kVersion) {
    return {Code::kUnimplemented, "the description has format version %u, the daemon reads %u",
            description.version, format::kVersion};
  }
  return {};
}

Status HeapReader::ReadTypes(const format::Description& description) {
  GCO_RETURN_IF_ERROR(
      Take("encodings", description.encodings, format::kMaxEncodings, image_.encodings));
  GCO_RETURN_IF_ERROR(Take("rows", description.rows, format::kMaxRows, image_.rows));
  GCO_RETURN_IF_ERROR(
      Take("changed rows", description.changed_rows, format::kMaxRows, image_.changed_rows));
  GCO_RETURN_IF_ERROR(Take("runs", description.runs, format::kMaxRuns, image_.runs));
  return Take("block classes", description.block_classes, format::kMaxBlockClasses,
              image_.block_classes);
}

Status HeapReader::ReadSpace(const format::Space& space, const Segments& segments,
                             PageVector<format::Chunk>& chunks) {
  GCO_RETURN_IF_ERROR(CheckSpace(space));
  const auto segment = segments.heaps.find(space.segment);
  if (segment == segments.heaps.end()) {
    return {Code::kInvalidArgument, "segment %u is not attached", space.segment};
  }
  const auto bytes =
      segment->second->mapping().bytes().Array<std::byte>(space.segment_offset, space.size);
  if (!bytes || Raw(space.segment_offset) % 4096 != 0) {
    return {Code::kInvalidArgument, "it is not whole pages of segment %u", space.segment};
  }
  GCO_RETURN_IF_ERROR(
      Copy("chunks", space.chunks, DivideRoundingUp(space.size, format::kChunkSize), chunks));
  std::span<const format::Block> blocks;
  if (space.kind != format::SpaceKind::kTyped) {
    GCO_RETURN_IF_ERROR(
        Take("blocks", space.blocks, (space.size >> space.block_shift) + 1, blocks));
  }
  const uint64_t words = chunks.size() * format::MarkWordsInChunk(space);
  const auto published =
      segments.exchange->mapping().writable_bytes().Array<uint64_t>(space.marks, words);
  if (!published) {
    return {Code::kInvalidArgument, "its marks are misaligned or outside the exchange segment"};
  }
  spaces_.push_back({.space = space,
                     .data = bytes->data(),
                     .chunks = chunks,
                     .blocks = blocks,
                     .published = published->data(),
                     .packed_blocks = true});
  return {};
}

Status HeapReader::CheckCommitted(const Segments& segments) {
  std::map<uint32_t, uint64_t> in_segment;
  committed_bytes_ = 0;
  for (const SpaceImage& image : spaces_) {
    const uint64_t bytes = CommittedBytes(image);
    in_segment[image.space.segment] += bytes;
    committed_bytes_ += bytes;
  }
  if (committed_bytes_ > limits_.heap_bytes) {
    return OverLimit("the heap's committed size", committed_bytes_, Refusal::kMaxHeap,
                     limits_.heap_bytes);
  }
  for (const auto& [number, bytes] : in_segment) {
    GCO_RETURN_IF_ERROR(segments.heaps.at(number)->CheckBacked("committed chunks", bytes));
  }
  return {};
}

Status HeapReader::ReadExchange(const format::Description& description,
                                const WritableCheckedRange& exchange) {
  const auto list = exchange.Array<format::Item>(description.list, description.list_capacity);
  if (exchange.size() < sizeof(format::ExchangeHeader) || !list || list->empty()) {
    return {Code::kInvalidArgument, "the header and the list do not fit in the exchange segment"};
  }
  list_ = list->first(std::min(list->size(), kMostItemsInPart));
  uint64_t chunks = 0;
  for (const SpaceImage& image : spaces_) {
    chunks += DivideRoundingUp(CommittedBytes(image), format::kChunkSize);
  }
  const auto changes = exchange.Array<format::ChunkSheets>(description.changes, chunks);
  if (!changes || Raw(description.changes) < sizeof(format::ExchangeHeader)) {
    return {Code::kInvalidArgument, "the list of changes does not fit in the exchange segment"};
  }
  changes_ = *changes;
  return {};
}

Status HeapReader::Read(const Segments& segments, const Model& compiled) {
  if (segments.tables == nullptr || segments.exchange == nullptr) {
    return {Code::kFailedPrecondition, "the tables and exchange segments are not both attached"};
  }
  tables_ = segments.tables.get();
  table_bytes_ = 0;
  format::Description description{};
  GCO_RETURN_IF_ERROR(ReadDescription(description));
  image_ = {.outside = description.outside,
            .model_revision = description.model_revision,
            .census = description.census,
            .model_lineage = description.model_lineage,
            .concurrent = description.concurrent != 0};
  if (compiled.NeedsTypes(description.model_revision)) GCO_RETURN_IF_ERROR(ReadTypes(description));
  GCO_RETURN_IF_ERROR(Copy("ranges", description.ranges, format::kMaxRanges, ranges_));
  GCO_RETURN_IF_ERROR(Copy("spaces", description.spaces, format::kMaxSpaces, descriptions_));
  spaces_.clear();
  for (size_t i = 0; i < descriptions_.size(); ++i) {
    GCO_RETURN_IF_ERROR(InEntry("space", i, ReadSpace(descriptions_[i], segments, chunks_[i])));
  }
  image_.spaces = spaces_;
  image_.ranges = ranges_;
  GCO_RETURN_IF_ERROR(ReadExchange(description, segments.exchange->mapping().writable_bytes()));
  return CheckCommitted(segments);
}

}  // namespace gcoffload::daemon
