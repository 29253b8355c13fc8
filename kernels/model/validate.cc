#include "kernels/model/validate.h"

#include <bit>
#include <cinttypes>

namespace gcoffload {
namespace {

template <typename Value>
Status Require(bool holds, const char* field, Value value, const char* rule) {
  if (holds) return {};
  return {Code::kInvalidArgument, "%s is %" PRIu64 ", but must be %s", field,
          static_cast<uint64_t>(value), rule};
}

Status CheckReserved(uint32_t reserved) {
  return Require(reserved == 0, "reserved", reserved, "0");
}

Status CheckField(const format::Field& field, const char* name) {
  GCO_RETURN_IF_ERROR(CheckReserved(field.reserved));
  if ((field.width == 0 || (field.width <= 8 && std::has_single_bit(field.width))) &&
      field.shift < 64) {
    return {};
  }
  return {Code::kInvalidArgument,
          "field %s has width %u and shift %u, but needs 0, 1, 2, 4 or 8 and less than 64", name,
          field.width, field.shift};
}

Status CheckFlags(uint32_t flags, uint32_t known) {
  return Require((flags & ~known) == 0, "flags", flags, "made of known flags");
}

Status CheckEncodingNumber(uint32_t encoding, size_t count) {
  return Require(encoding < count, "encoding", encoding, "one that has been added");
}

}  // namespace

Status CheckSpace(const format::Space& space) {
  const uint64_t base = Raw(space.base);
  GCO_RETURN_IF_ERROR(
      Require(space.kind <= format::SpaceKind::kBounded, "kind", space.kind, "0, 1 or 2"));
  GCO_RETURN_IF_ERROR(Require(base != 0 && base % 4096 == 0 && base < format::kAddressLimit,
                              "the address", base, "a multiple of 4096 between 0 and 2^48"));
  GCO_RETURN_IF_ERROR(Require(
      space.size != 0 && space.size % 4096 == 0 && space.size <= format::kAddressLimit - base,
      "size", space.size, "a multiple of 4096 above 0 that ends the space by 2^48"));
  GCO_RETURN_IF_ERROR(Require(space.granule_shift >= 2 && space.granule_shift <= 12,
                              "the granule's shift", space.granule_shift, "2 to 12"));
  GCO_RETURN_IF_ERROR(CheckFlags(
      space.flags, format::kInteriorPointers | format::kNearMisses | format::kTracksWrites));
  if (space.kind == format::SpaceKind::kTyped) return CheckField(space.key, "key");
  if (space.kind == format::SpaceKind::kBounded) {
    return Require(space.block_shift == space.granule_shift + 6, "the block's shift",
                   space.block_shift, "6 more than the granule's");
  }
  return Require(
      space.block_shift >= 8 && space.block_shift <= 16 && space.block_shift >= space.granule_shift,
      "the block's shift", space.block_shift, "8 to 16, and at least the granule's");
}

Status CheckCensus(const format::Census& census) {
  if (census.enabled == 0) return {};
  GCO_RETURN_IF_ERROR(CheckReserved(census.reserved));
  GCO_RETURN_IF_ERROR(Require((census.usual_header & ~census.header_mask) == 0, "usual_header",
                              census.usual_header, "within header_mask"));
  return Require(census.region_shift >= format::kMinRegionShift && census.region_shift <= 48,
                 "region_shift", census.region_shift, "12 to 48");
}

Status CheckCount(const char* table, size_t count, size_t limit) {
  if (count <= limit) return {};
  return {Code::kResourceExhausted, "%zu %s are over the limit of %zu", count, table, limit};
}

Status CheckPolicy(format::Policy policy) {
  return Require(policy <= format::Policy::kDefer, "the policy", policy, "0, 1 or 2");
}

Status CheckRange(const format::Range& range) {
  GCO_RETURN_IF_ERROR(
      Require(range.addresses.size == 0 || range.addresses.size - 1 <= ~Raw(range.addresses.begin),
              "size", range.addresses.size, "small enough not to wrap around"));
  return CheckPolicy(range.policy);
}

Status CheckEncoding(const format::Encoding& encoding) {
  GCO_RETURN_IF_ERROR(
      Require(encoding.width == 4 || encoding.width == 8, "width", encoding.width, "4 or 8"));
  GCO_RETURN_IF_ERROR(Require(encoding.shift < 64, "shift", encoding.shift, "below 64"));
  // A tag that can never match would silently lose every object behind it.
  const uint64_t slot = ~uint64_t{0} >> (64 - 8 * encoding.width);
  GCO_RETURN_IF_ERROR(Require((encoding.tag_value & ~(encoding.tag_mask & slot)) == 0, "tag_value",
                              encoding.tag_value, "within tag_mask and the slot"));
  GCO_RETURN_IF_ERROR(Require((encoding.weak_value & ~encoding.weak_mask) == 0, "weak_value",
                              encoding.weak_value, "within weak_mask"));
  GCO_RETURN_IF_ERROR(
      Require(encoding.weak_mask == 0 ||
                  (encoding.weak_strength >= 1 && encoding.weak_strength <= format::kMaxStrength),
              "weak_strength", encoding.weak_strength, "1 to 31"));
  GCO_RETURN_IF_ERROR(CheckReserved(encoding.reserved));
  return CheckFlags(encoding.flags, format::kConservative);
}

Status CheckRun(const format::Run& run, size_t encoding_count) {
  GCO_RETURN_IF_ERROR(
      Require(run.kind <= format::RunKind::kEphemerons, "kind", run.kind, "0 or 1"));
  GCO_RETURN_IF_ERROR(CheckReserved(run.reserved));
  GCO_RETURN_IF_ERROR(CheckField(run.first, "first"));
  GCO_RETURN_IF_ERROR(CheckField(run.count, "count"));
  GCO_RETURN_IF_ERROR(CheckEncodingNumber(run.encoding, encoding_count));
  GCO_RETURN_IF_ERROR(Require(run.stride != 0, "stride", run.stride, "above 0"));
  GCO_RETURN_IF_ERROR(
      Require(run.strength <= format::kMaxStrength, "strength", run.strength, "31 at most"));
  if (run.kind == format::RunKind::kEphemerons) {
    return Require(run.strength != 0, "strength", run.strength, "a weak class for ephemerons");
  }
  return Require(run.pattern != 0, "pattern", run.pattern, "above 0");
}

Status CheckRow(const format::Row& row, size_t run_count) {
  GCO_RETURN_IF_ERROR(Require(row.kind <= format::RowKind::kRemoved, "kind", row.kind, "0 to 3"));
  GCO_RETURN_IF_ERROR(CheckField(row.size_count, "size_count"));
  GCO_RETURN_IF_ERROR(Require(row.size_alignment == 0 || std::has_single_bit(row.size_alignment),
                              "size_alignment", row.size_alignment, "0 or a power of two"));
  GCO_RETURN_IF_ERROR(
      Require(row.run_count <= format::kMaxRunsInRow, "run_count", row.run_count, "4096 at most"));
  return Require(uint64_t{row.first_run} + row.run_count <= run_count, "first_run", row.first_run,
                 "such that the row's runs are in the table");
}

Status CheckBlockClass(const format::BlockClass& block_class,
                       std::span<const format::Encoding> encodings) {
  const format::Scan scan = block_class.scan;
  GCO_RETURN_IF_ERROR(Require(scan <= format::Scan::kDeferred, "scan", scan, "0 to 4"));
  GCO_RETURN_IF_ERROR(Require(block_class.object_size <= format::kAddressLimit, "object_size",
                              block_class.object_size, "2^48 at most"));
  GCO_RETURN_IF_ERROR(
      Require(block_class.period <= 64, "period", block_class.period, "64 at most"));
  GCO_RETURN_IF_ERROR(CheckFlags(block_class.flags, format::kIgnoreOffPage));
  if (scan == format::Scan::kNothing || scan == format::Scan::kDeferred) return {};
  GCO_RETURN_IF_ERROR(CheckEncodingNumber(block_class.encoding, encodings.size()));
  return Require(scan != format::Scan::kDescriptor || encodings[block_class.encoding].width == 8,
                 "encoding", block_class.encoding, "8 bytes wide for descriptors");
}

Status CheckSpan(const format::Space& space, const format::BlockClass& block_class) {
  return Require(block_class.object_size % (uint64_t{1} << space.granule_shift) == 0,
                 "its class's object_size", block_class.object_size, "a multiple of the granule");
}

Status CheckRoots(std::span<const format::Root> roots, size_t encoding_count, size_t first_number) {
  for (size_t i = 0; i < roots.size(); ++i) {
    const format::Root& root = roots[i];
    if (root.kind < format::RootKind::kSlots) continue;
    GCO_RETURN_IF_ERROR(
        InEntry("root", first_number + i,
                Require(root.kind == format::RootKind::kSlots, "kind", root.kind, "0 to 2")));
    GCO_RETURN_IF_ERROR(
        InEntry("root", first_number + i, CheckEncodingNumber(root.encoding, encoding_count)));
  }
  return {};
}

Status InEntry(const char* table, size_t index, const Status& status) {
  if (status.ok()) return {};
  return Status(status.code(), "%s %zu: %s", table, index, status.message()).For(status.refusal());
}

}  // namespace gcoffload
