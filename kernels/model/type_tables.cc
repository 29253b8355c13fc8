#include "kernels/model/type_tables.h"

#include <bit>
#include <cinttypes>

#include "kernels/model/locate.h"
#include "kernels/model/shapes.h"
#include "kernels/model/validate.h"

namespace gcoffload {
namespace {

// Entries between polls: a few milliseconds' worth.
constexpr size_t kPiece = 1 << 14;

// Calls visit(i) for each i from `first` to `end`, until one fails.
template <typename Visit>
Status ForEachEntry(size_t first, size_t end, const JobControl& control, Visit visit) {
  return InPieces(end - first, kPiece, control, [&](size_t from, size_t count) -> Status {
    for (size_t i = first + from; i < first + from + count; ++i) GCO_RETURN_IF_ERROR(visit(i));
    return {};
  });
}

}  // namespace

Status TypeTables::Update(const HeapImage& image, const JobControl& control) {
  if (IsCurrent(image.model_revision)) return {};
  if (!CanGoOnTo(image)) StartAfresh(image);
  revision_ = lineage_ = 0;
  ++generation_;
  GCO_RETURN_IF_ERROR(CheckCount("encodings", image.encodings.size(), format::kMaxEncodings));
  GCO_RETURN_IF_ERROR(CheckCount("rows", image.rows.size(), format::kMaxRows));
  GCO_RETURN_IF_ERROR(CheckCount("changed rows", image.changed_rows.size(), format::kMaxRows));
  GCO_RETURN_IF_ERROR(CheckCount("runs", image.runs.size(), format::kMaxRuns));
  GCO_RETURN_IF_ERROR(
      CheckCount("block classes", image.block_classes.size(), format::kMaxBlockClasses));
  GCO_RETURN_IF_ERROR(AddEncodings(image.encodings));
  GCO_RETURN_IF_ERROR(AddRuns(image.runs, control));
  GCO_RETURN_IF_ERROR(UpdateRows(image, control));
  GCO_RETURN_IF_ERROR(AddBlockClasses(image.block_classes));
  revision_ = image.model_revision;
  lineage_ = image.model_lineage;
  return {};
}

bool TypeTables::CanGoOnTo(const HeapImage& image) const {
  return lineage_ != 0 && image.model_lineage == lineage_ &&
         image.encodings.size() >= encodings_.size() && image.rows.size() >= rows_.size() &&
         image.runs.size() >= runs_.size() && image.changed_rows.size() >= changed_rows_read_ &&
         std::max<size_t>(image.block_classes.size(), 1) >= block_classes_.size();
}

void TypeTables::StartAfresh(const HeapImage& image) {
  encodings_.Clear();
  rows_.Recycle(image.rows.size());
  runs_.Recycle(image.runs.size());
  row_index_.Trim();
  block_classes_.Clear();
  changed_rows_read_ = image.changed_rows.size();
  runs_in_rows_ = 0;
  redirects_ = 0;
  view_.row_salt =
      HashKey(Nanoseconds(Clock::now().time_since_epoch()), reinterpret_cast<uintptr_t>(this));
}

Status TypeTables::AddEncodings(std::span<const format::Encoding> all) {
  const size_t before = encodings_.size();
  if (!encodings_.Append(all.subspan(before))) return OutOfMemory("encodings");
  static constexpr format::Encoding kUnused{.mask = ~uint64_t{0}, .width = 8};
  view_.encodings = encodings_.empty() ? &kUnused : encodings_.data();
  view_.encoding_count = static_cast<uint32_t>(encodings_.size());
  for (size_t i = before; i < encodings_.size(); ++i) {
    GCO_RETURN_IF_ERROR(InEntry("encoding", i, CheckEncoding(encodings_[i])));
    if (encodings_[i].mask == 0) encodings_[i].mask = ~uint64_t{0};
  }
  return {};
}

Status TypeTables::AddRuns(std::span<const format::Run> all, const JobControl& control) {
  if (!runs_.Reserve(all.size())) return OutOfMemory("runs");
  view_.runs = runs_.data();
  view_.run_count = static_cast<uint32_t>(all.size());
  return ForEachEntry(runs_.size(), all.size(), control, [&](size_t i) {
    static_cast<void>(runs_.Push(all[i]));
    return InEntry("run", i, CheckRun(runs_[i], encodings_.size()));
  });
}

Status TypeTables::AddBlockClasses(std::span<const format::BlockClass> all) {
  const size_t before = std::max<size_t>(block_classes_.size(), 1);
  if (!block_classes_.Resize(std::max<size_t>(all.size(), 1))) return OutOfMemory("block classes");
  view_.block_classes = block_classes_.data();
  view_.block_class_count = static_cast<uint32_t>(block_classes_.size());
  for (size_t i = before; i < all.size(); ++i) {
    const format::BlockClass& copy = block_classes_[i].description = all[i];
    GCO_RETURN_IF_ERROR(InEntry("block class", i, CheckBlockClass(copy, encodings_)));
    block_classes_[i] = ShapeBlockClass(copy, encodings_);
  }
  return {};
}

// All changed rows leave the index before any comes back, as they may have traded keys.
Status TypeTables::UpdateRows(const HeapImage& image, const JobControl& control) {
  const size_t before = rows_.size();
  PageVector<uint32_t> changed;
  if (!rows_.Reserve(image.rows.size()) ||
      !changed.Assign(image.changed_rows.subspan(changed_rows_read_))) {
    return OutOfMemory("rows");
  }
  changed_rows_read_ = image.changed_rows.size();
  changed.EraseIf([&](uint32_t number) { return number >= before; });
  view_.rows = rows_.data();
  view_.row_count = static_cast<uint32_t>(image.rows.size());
  GCO_RETURN_IF_ERROR(GrowIndex(image.rows.size(), control));

  GCO_RETURN_IF_ERROR(ForEachEntry(0, changed.size(), control, [&](size_t i) {
    Unindex(changed[i]);
    return Status();
  }));
  GCO_RETURN_IF_ERROR(ForEachEntry(0, changed.size(), control, [&](size_t i) {
    if (rows_[changed[i]].kind != format::RowKind::kRemoved) return Status();  // a repeat
    rows_[changed[i]] = image.rows[changed[i]];
    return Index(changed[i]);
  }));
  GCO_RETURN_IF_ERROR(ForEachEntry(before, image.rows.size(), control, [&](size_t number) {
    static_cast<void>(rows_.Push(image.rows[number]));
    return Index(static_cast<uint32_t>(number));
  }));
  view_.has_redirects = redirects_ != 0;
  return {};
}

// A quarter full, so that most keys are found in their first place; half, once it is large.
Status TypeTables::GrowIndex(size_t rows, const JobControl& control) {
  const size_t size = std::bit_ceil(std::max(2 * rows, std::clamp<size_t>(4 * rows, 64, 1 << 18)));
  if (size <= row_index_.size()) return {};
  PageVector<RowEntry> old;
  if (!old.Resize(size)) return OutOfMemory("the row index");
  old.swap(row_index_);
  view_.row_index = row_index_.data();
  view_.row_index_size = static_cast<uint32_t>(size);
  // Touching the pages in order is progress that can be shown; the first random probes would each
  // clear a huge page unseen.
  GCO_RETURN_IF_ERROR(InPieces(size, 4 * kPiece, control, [&](size_t first, size_t count) {
    std::fill_n(&row_index_[first], count, RowEntry{});
    return Status();
  }));
  return ForEachEntry(0, old.size(), control, [&](size_t place) {
    if (old[place].shape != RowShape::kNone) PlaceOf(old[place].key) = old[place];
    return Status();
  });
}

RowEntry& TypeTables::PlaceOf(uint64_t key) {
  return row_index_[&FindRow(view_, key) - view_.row_index];
}

Status TypeTables::Index(uint32_t number) {
  const format::Row& row = rows_[number];
  GCO_RETURN_IF_ERROR(InEntry("row", number, CheckRow(row, runs_.size())));
  if (row.kind == format::RowKind::kRemoved) return {};
  runs_in_rows_ += row.run_count;
  GCO_RETURN_IF_ERROR(CheckCount("runs in all rows", runs_in_rows_, format::kMaxRuns));
  RowEntry& place = PlaceOf(row.key);
  if (place.shape != RowShape::kNone) {
    return {Code::kInvalidArgument, "rows %u and %u both have the key %#" PRIx64, place.row, number,
            row.key};
  }
  place = ShapeRow(view_, number);
  if (row.kind == format::RowKind::kRedirect) ++redirects_;
  return {};
}

void TypeTables::Unindex(uint32_t number) {
  format::Row& row = rows_[number];
  const format::RowKind kind = std::exchange(row.kind, format::RowKind::kRemoved);
  if (kind == format::RowKind::kRemoved) return;
  if (kind == format::RowKind::kRedirect) --redirects_;
  runs_in_rows_ -= row.run_count;
  // The entries behind it may have probed past its place, so they are placed again.
  size_t place = &PlaceOf(row.key) - row_index_.data();
  row_index_[place] = {};
  while (row_index_[place = (place + 1) % row_index_.size()].shape != RowShape::kNone) {
    const RowEntry moved = std::exchange(row_index_[place], {});
    PlaceOf(moved.key) = moved;
  }
}

}  // namespace gcoffload
