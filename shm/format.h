// The shared-memory format, version 2. Little-endian, with no implicit padding.
//
// A tenant has three kinds of segment:
//   heap      the bytes of its spaces                                    the daemon reads
//   tables    a Description at offset 0, and everything that is a Table  the daemon reads
//   exchange  an ExchangeHeader at offset 0, mark bitmaps, and one list  the daemon writes
//
// gcoffload.h explains what the fields of the object model mean; unlike there, zero stands for a
// default only where a comment here says so.
#pragma once

#include <cstddef>
#include <cstdint>

#include "shm/address.h"

namespace gcoffload::format {

inline constexpr uint64_t kMagic = 0x31'44'4c'46'46'4f'43'47;  // "GCOFFLD1"
inline constexpr uint32_t kVersion = 2;

// Commitment is published in chunks of one huge page.
inline constexpr uint32_t kChunkShift = 21;
inline constexpr uint64_t kChunkSize = uint64_t{1} << kChunkShift;

// Changes to marks are reported in sheets: the marks of a 64th of a chunk.
inline constexpr uint32_t kSheetsInChunk = 64;
inline constexpr uint32_t kSheetShift = kChunkShift - 6;

inline constexpr uint64_t kAddressLimit = uint64_t{1} << 48;
inline constexpr uint32_t kMaxSpaces = 32;
inline constexpr uint32_t kMaxRanges = 64;
inline constexpr uint32_t kMaxEncodings = 64;
inline constexpr uint32_t kMaxRows = 1 << 22;
inline constexpr uint32_t kMaxRuns = 1 << 23;
inline constexpr uint32_t kMaxRunsInRow = 4096;
inline constexpr uint32_t kMaxBlockClasses = 1 << 16;  // including the free class
inline constexpr uint32_t kMaxStrength = 31;
inline constexpr uint32_t kMaxDisplacement = 4096;  // exclusive

// An array in the tables segment. Its offset is a multiple of 8.
struct Table {
  SegmentOffset offset;
  uint64_t count;
};

struct Field {
  int32_t offset;
  uint8_t width;  // 0, 1, 2, 4 or 8
  uint8_t shift;
  uint16_t reserved;
  uint64_t mask;  // 0 keeps every bit
  int64_t addend;
};

inline constexpr uint8_t kConservative = 1 << 0;

struct Encoding {
  uint64_t base;
  uint64_t mask;  // 0 keeps every bit
  uint64_t tag_mask;
  uint64_t tag_value;
  uint64_t weak_mask;  // 0: no weak tag
  uint64_t weak_value;
  uint8_t width;  // 4 or 8
  uint8_t shift;
  uint8_t weak_strength;
  uint8_t flags;  // kConservative
  uint32_t reserved;
};

enum class RunKind : uint8_t { kSlots, kEphemerons };

struct Run {
  Field first;
  Field count;
  uint64_t pattern;  // not 0; ephemerons do not use it
  int32_t offset;
  uint32_t stride;  // not 0
  int32_t value_offset;
  RunKind kind;
  uint8_t encoding;
  uint8_t strength;
  uint8_t reserved;
};

enum class RowKind : uint8_t { kScanned, kDeferred, kRedirect, kRemoved };

struct Row {
  uint64_t key;
  VmAddress keep_alive;
  Field size_count;
  uint32_t size_base;
  uint32_t size_scale;
  uint32_t size_alignment;  // 0: none
  uint32_t first_run;
  uint32_t run_count;
  RowKind kind;
  uint8_t reserved[3];
};

enum class Scan : uint8_t { kNothing, kAll, kBitmap, kDescriptor, kDeferred };

inline constexpr uint8_t kIgnoreOffPage = 1 << 0;

// Entry 0 of the table stands for free blocks, and is not looked at.
struct BlockClass {
  uint64_t object_size;  // 0: one object fills the span
  uint64_t scan_bytes;   // 0: the whole object
  uint64_t bitmap;
  uint32_t descriptor_offset;
  Scan scan;
  uint8_t encoding;
  uint8_t period;  // 0: the bitmap does not repeat
  uint8_t flags;   // kIgnoreOffPage
};

// Every block of a span has the same class and size. A span that is not wholly inside committed
// chunks counts as free.
struct Block {
  uint32_t block_class;
  uint32_t blocks_before;  // in its span
  uint64_t span_size;      // bytes
};

// A bounded space has these in its table of blocks, where a block is 64 granules. Bit g is set for
// an object's first granule in `starts`, and for its last in `ends`. An object that is not wholly
// inside committed chunks counts as free.
struct ObjectBounds {
  uint64_t starts;
  uint64_t ends;
};

struct Chunk {
  uint32_t committed;   // 0 if it is not; changes whenever more of it is
  uint32_t generation;  // changes whenever a page of it is given back or replaced
};

enum class SpaceKind : uint8_t { kTyped, kBlocks, kBounded };

inline constexpr uint8_t kInteriorPointers = 1 << 0;
inline constexpr uint8_t kNearMisses = 1 << 1;
inline constexpr uint8_t kTracksWrites = 1 << 2;  // Prepare names all writes since the last one

struct Space {
  VmAddress base;  // a multiple of 4096, as is the size
  uint64_t size;
  uint64_t id;  // never reused by a tenant, so that a copy of a space can outlive a cycle
  SegmentOffset segment_offset;
  uint32_t segment;
  SpaceKind kind;
  uint8_t flags;  // kInteriorPointers, kNearMisses, kTracksWrites
  uint8_t granule_shift;
  uint8_t block_shift;
  Field key;
  // Both start at `base` and may stop short: the rest is uncommitted, or free. The blocks of
  // uncommitted chunks are left out.
  Table chunks;
  Table blocks;
  // In the exchange segment, a multiple of 8: MarkWordsInChunk words for each entry of `chunks`.
  // Bit g % 64 of word g / 64 is granule g's mark. Only committed chunks' words are used.
  SegmentOffset marks;
  uint64_t displacements[kMaxDisplacement / 64];  // a bit each; 0 is valid regardless
};

constexpr uint64_t MarkWordsInChunk(const Space& space) {
  return (kChunkSize >> space.granule_shift) / 64;
}

struct ChunkSheets {
  uint32_t space;  // its place in Description::spaces
  uint32_t chunk;
  uint64_t sheets;  // a bit each
};

enum class Policy : uint32_t { kError, kIgnore, kDefer };

struct Range {
  AddressRange addresses;
  Policy policy;
  uint32_t reserved;
};

inline constexpr uint32_t kMinRegionShift = 12;

struct Census {
  // An object of a typed space is handed back unless its 8 bytes at `header_offset`, masked, equal
  // `usual_header`.
  uint64_t header_mask;
  uint64_t usual_header;
  int32_t header_offset;
  uint8_t enabled;  // 0 or 1
  uint8_t region_shift;
  uint16_t reserved;
};

struct Description {
  uint64_t magic;
  uint32_t version;
  uint32_t concurrent;  // not 0: the VM runs during this cycle
  // Encodings, rows, runs and block classes are read again only when this changes, or is 0.
  uint64_t model_revision;
  Policy outside;
  uint32_t reserved;
  Table spaces;
  Table ranges;
  Table encodings;
  Table rows;
  Table runs;
  Table block_classes;
  // Where in the exchange segment the daemon hands back Items, and how many fit (at least 1).
  SegmentOffset list;
  uint64_t list_capacity;
  // While this stays the same and is not 0, the tables of encodings, rows, runs, block classes and
  // changed rows only grow, and the daemon reads only what is new. A row that changes in place has
  // its number, as a uint32_t, added to `changed_rows`.
  uint64_t model_lineage;
  Table changed_rows;
  Census census;
  // Where in the exchange segment each closure lists the ChunkSheets that it has changed, with room
  // for an entry for each committed chunk. The daemon writes only those sheets of the marks.
  SegmentOffset changes;
};

enum class RootKind : uint8_t {
  kReference,
  kConservativeReference,
  kSlots,  // `count` consecutive slots in committed chunks of one space, all strong
};

struct Root {
  VmAddress address;
  uint32_t count;
  RootKind kind;
  uint8_t encoding;
  uint16_t reserved;
};

enum class ItemKind : uint16_t {
  kObject,
  kReference,
  kNearMiss,
  kWeak,
  kEphemeron,
  // Of a census:
  kMatch,      // `object`
  kLiveBytes,  // this closure marked objects of `value` bytes in the region at `target`
  kRowSeen,    // and the cycle's first object of the row `value`
  // Of a concurrent cycle:
  kUnreadable  // `target` contradicts the description
};

// Fields that gcoffload.h does not name for a kind are 0.
struct Item {
  VmAddress object;
  VmAddress slot;
  VmAddress target;
  VmAddress value;
  ItemKind kind;
  uint16_t strength;
  uint32_t flags;  // kConservative, if an ephemeron's encoding has it
};

// Such an item is listed by PostClosure, unless its target is marked first.
constexpr bool IsPending(const Item& item) {
  return item.kind == ItemKind::kWeak || item.kind == ItemKind::kEphemeron;
}

// FindSlots lists addresses. With this bit, one is of an object that cannot be read.
inline constexpr uint64_t kWholeObject = uint64_t{1} << 63;
inline constexpr uint64_t kMaxTargetRegions = 1 << 24;

struct ExchangeHeader {
  uint64_t progress;  // changes every few milliseconds while the work on a call advances
  uint64_t reserved[6];
  uint64_t cancel;  // while the tenant keeps this other than 0, its closure is to stop
};

}  // namespace gcoffload::format
