#include "client/lib/memory/object_model.h"

#include <bit>

#include "client/lib/api/errors.h"
#include "kernels/model/validate.h"

namespace gcoffload::client {
namespace {

// Saturates, so that a value too large for the format fails its check instead of wrapping.
template <typename Byte = uint8_t>
Byte Narrow(uint32_t value) {
  return static_cast<Byte>(std::min(value, 255U));
}

format::Field ToFormat(const gco_field& field) { return std::bit_cast<format::Field>(field); }

template <typename Entry>
Status Append(const char* what, PageVector<Entry>& table, const Entry& entry, size_t limit,
              uint32_t& number) {
  if (table.size() >= limit) {
    return {Code::kInvalidArgument, "a heap can have %zu %s at most", limit, what};
  }
  number = static_cast<uint32_t>(table.size());
  return table.Push(entry) ? Status() : OutOfMemory(what);
}

}  // namespace

Status ObjectModel::AddRange(AddressRange addresses, uint32_t policy) {
  const format::Range range{addresses, static_cast<format::Policy>(policy)};
  GCO_RETURN_IF_ERROR(CheckRange(range));
  uint32_t number = 0;
  return Append("ranges", ranges_, range, format::kMaxRanges, number);
}

Status ObjectModel::AddEncoding(const gco_encoding_desc& desc, uint32_t& number) {
  GCO_RETURN_IF_ERROR(CheckKnownFlags(desc.flags, GCO_ENCODING_CONSERVATIVE));
  const format::Encoding encoding{.base = desc.base,
                                  .mask = desc.mask,
                                  .tag_mask = desc.tag_mask,
                                  .tag_value = desc.tag_value,
                                  .weak_mask = desc.weak_mask,
                                  .weak_value = desc.weak_value,
                                  .width = Narrow(desc.width == 0 ? 8 : desc.width),
                                  .shift = Narrow(desc.shift),
                                  .weak_strength = Narrow(desc.weak_strength),
                                  .flags = Narrow(desc.flags),
                                  .reserved = desc.reserved};
  GCO_RETURN_IF_ERROR(CheckEncoding(encoding));
  ++revision_;
  return Append("encodings", encodings_, encoding, format::kMaxEncodings, number);
}

Status ObjectModel::MakeRun(const gco_run* given, format::Run& run) const {
  gco_run desc;
  GCO_RETURN_IF_ERROR(ReadStruct("gco_run", given, desc));
  const uint32_t slot = desc.encoding < encodings_.size() ? encodings_[desc.encoding].width : 8;
  run = {.first = ToFormat(desc.first),
         .count = ToFormat(desc.count),
         .pattern = desc.pattern == 0 ? 1 : desc.pattern,
         .offset = desc.offset,
         .stride = desc.stride == 0 ? slot : desc.stride,
         .value_offset = desc.value_offset,
         .kind = Narrow<format::RunKind>(desc.kind),
         .encoding = Narrow(desc.encoding),
         .strength = Narrow(desc.strength),
         .reserved = Narrow(desc.reserved)};
  return CheckRun(run, encodings_.size());
}

// Leaves the row's runs at the end of the table, where a failure makes them garbage.
Status ObjectModel::MakeRow(const gco_row_desc& desc, format::Row& row) {
  if (desc.kind > GCO_ROW_REDIRECT || (desc.run_count != 0 && desc.runs == nullptr)) {
    return {Code::kInvalidArgument, "kind %u is unknown, or runs is NULL", desc.kind};
  }
  if (runs_.size() > 2 * runs_in_use_ + format::kMaxRunsInRow ||
      runs_.size() + desc.run_count > format::kMaxRuns) {
    CompactRuns();
  }
  row = {.key = desc.key,
         .keep_alive = AddressOf(desc.keep_alive),
         .size_count = ToFormat(desc.size_count),
         .size_base = desc.size_base,
         .size_scale = desc.size_scale,
         .size_alignment = desc.size_alignment,
         .first_run = static_cast<uint32_t>(runs_.size()),
         .run_count = desc.run_count,
         .kind = static_cast<format::RowKind>(desc.kind)};
  GCO_RETURN_IF_ERROR(CheckRow(row, SIZE_MAX));
  for (uint32_t i = 0; i < desc.run_count; ++i) {
    const auto* given = reinterpret_cast<const std::byte*>(desc.runs) + i * desc.runs->struct_size;
    format::Run run;
    uint32_t number = 0;
    GCO_RETURN_IF_ERROR(InEntry("run", i, MakeRun(reinterpret_cast<const gco_run*>(given), run)));
    GCO_RETURN_IF_ERROR(Append("runs", runs_, run, format::kMaxRuns, number));
  }
  return {};
}

void ObjectModel::CompactRuns() {
  PageVector<format::Run> kept;
  if (!kept.Reserve(runs_in_use_)) return;
  for (format::Row& row : rows_) {
    const auto first = static_cast<uint32_t>(kept.size());
    static_cast<void>(kept.Append({runs_.data() + row.first_run, row.run_count}));
    row.first_run = first;
  }
  runs_.swap(kept);
  BeginLineage();
}

// Whoever has compiled the model then starts afresh.
void ObjectModel::BeginLineage() {
  ++revision_;
  ++lineage_;
  changed_rows_.Trim();
}

void ObjectModel::SetRow(uint32_t number, const format::Row& row) {
  runs_in_use_ = runs_in_use_ + row.run_count - rows_[number].run_count;
  rows_[number] = row;
  ++revision_;
  if (changed_rows_.size() >= rows_.size() || !changed_rows_.Push(number)) BeginLineage();
}

Status ObjectModel::AddRow(const gco_row_desc& desc, uint32_t& number) {
  format::Row row;
  GCO_RETURN_IF_ERROR(MakeRow(desc, row));
  if (!removed_rows_.empty()) {
    SetRow(number = removed_rows_.Pop(), row);
    return {};
  }
  GCO_RETURN_IF_ERROR(Append("rows", rows_, row, format::kMaxRows, number));
  runs_in_use_ += row.run_count;
  ++revision_;
  return {};
}

Status ObjectModel::CheckRowNumber(uint32_t number) const {
  if (number < rows_.size() && rows_[number].kind != format::RowKind::kRemoved) return {};
  return {Code::kInvalidArgument, "there is no row %u", number};
}

Status ObjectModel::ReplaceRow(uint32_t number, const gco_row_desc& desc) {
  GCO_RETURN_IF_ERROR(CheckRowNumber(number));
  format::Row row;
  GCO_RETURN_IF_ERROR(MakeRow(desc, row));
  SetRow(number, row);
  return {};
}

Status ObjectModel::RemoveRow(uint32_t number) {
  GCO_RETURN_IF_ERROR(CheckRowNumber(number));
  if (!removed_rows_.Push(number)) return OutOfMemory("rows");
  SetRow(number, {.kind = format::RowKind::kRemoved});
  return {};
}

Status ObjectModel::AddBlockClass(const gco_block_class_desc& desc, uint32_t& number) {
  GCO_RETURN_IF_ERROR(CheckKnownFlags(desc.flags, GCO_CLASS_IGNORE_OFF_PAGE));
  const format::BlockClass block_class{.object_size = desc.object_size,
                                       .scan_bytes = desc.scan_bytes,
                                       .bitmap = desc.bitmap,
                                       .descriptor_offset = desc.descriptor_offset,
                                       .scan = Narrow<format::Scan>(desc.scan),
                                       .encoding = Narrow(desc.encoding),
                                       .period = Narrow(desc.period),
                                       .flags = Narrow(desc.flags)};
  GCO_RETURN_IF_ERROR(CheckBlockClass(block_class, encodings_));
  if (block_classes_.empty() && !block_classes_.Push({})) return OutOfMemory("block classes");
  ++revision_;
  return Append("block classes", block_classes_, block_class, format::kMaxBlockClasses, number);
}

Status ObjectModel::RequestCensus(const gco_census_options* options) {
  format::Census census{};
  if (options != nullptr) {
    gco_census_options desc;
    GCO_RETURN_IF_ERROR(ReadStruct("gco_census_options", options, desc));
    census = {.header_mask = desc.header_mask,
              .usual_header = desc.usual_header,
              .header_offset = desc.header_offset,
              .enabled = 1,
              .region_shift = Narrow(desc.region_shift == 0 ? 21 : desc.region_shift),
              .reserved = Narrow(desc.reserved)};
  }
  GCO_RETURN_IF_ERROR(CheckCensus(census));
  census_ = census;
  return {};
}

}  // namespace gcoffload::client
