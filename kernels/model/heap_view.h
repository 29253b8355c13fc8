// A heap's description after checking and compiling: plain structs and pointers, so that the same
// code can read it on the host, or on a device once the arrays are copied there.
//
// Everything here can be trusted except the bytes behind SpaceView::data.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/model/slow_cause.h"
#include "shm/format.h"

namespace gcoffload {

// Consecutive committed chunks, [first, end). Both are 0 for an uncommitted chunk.
struct Stretch {
  uint32_t first;
  uint32_t end;
};

// A block's code is its class, or 0 if it is free or uncommitted, plus this flag unless its span is
// exactly one block of a class with a fixed object size.
inline constexpr uint32_t kIrregularBlock = format::kMaxBlockClasses;

// In a bounded space a block has a code only if it lies strictly inside an object. That of the
// object's second block is this flag plus the distance to its last; the others' is the distance to
// its first.
inline constexpr uint32_t kDistanceToEnd = 1U << 31;

struct SpaceView {
  VmAddress base;
  uint64_t size;
  uint64_t extent;  // bytes up to the end of the last committed chunk; nothing later is read
  const std::byte* data;
  uint64_t* marks;
  const Stretch* stretches;  // for each chunk of the extent
  const uint32_t* block_codes;
  const format::Block* blocks;
  uint64_t block_count;  // of both arrays, which are zero for uncommitted chunks
  format::Field key;
  format::SpaceKind kind;
  uint8_t flags;
  uint8_t granule_shift;
  uint8_t block_shift;
  uint64_t displacements[format::kMaxDisplacement / 64];
};

// A plain row reads nothing further than this from its object's address, but for its tail.
inline constexpr int32_t kPlainReach = 1024;
// Whether 8 bytes at this offset are within that.
constexpr bool IsNear(int64_t offset) {
  return offset >= -kPlainReach && offset + 8 <= kPlainReach;
}

enum class RowShape : uint8_t {
  kNone,            // an empty place of the index
  kMask,            // plain: strong slots of encoding 0 where `slot_mask` says
  kMaskAndTail,     // plain: those, and one run of consecutive such slots
  kMaskAndWeakRun,  // those, and one short run of weak slots of encoding 0, named by `tail_run`
  kGeneral,
};

// The row index is an open-addressed table of these, so that one cache line leads from a key to
// all that most objects need.
struct alignas(32) RowEntry {
  uint64_t key;
  uint64_t slot_mask;  // bit j: the j-th slot from `mask_offset`
  uint32_t row;
  uint32_t tail_run;
  int32_t mask_offset;
  RowShape shape;
  SlowCause slow_cause;  // of kGeneral
};

struct BlockClassView {
  // In a regular block, the object at byte b is number (b * reciprocal) >> 32.
  uint32_t reciprocal;
  uint32_t regular_size;  // the object size, if it can be that of a regular block
  uint64_t slot_mask;     // if not 0, all there is to scan: strong slots of encoding 0
  format::BlockClass description;
  SlowCause slow_cause;
};

struct HeapView {
  const SpaceView* spaces;
  const format::Range* ranges;
  const format::Encoding* encodings;  // masks are never 0; a host can always read the first
  const RowEntry* row_index;
  const format::Row* rows;
  const format::Run* runs;
  const BlockClassView* block_classes;
  uint32_t space_count;
  uint32_t range_count;
  uint32_t encoding_count;
  uint32_t row_index_size;  // a power of two, with at least one place empty
  uint32_t row_count;
  uint32_t run_count;
  uint32_t block_class_count;
  format::Policy outside;
  bool has_redirects;
  bool concurrent;
  uint64_t row_salt;  // unknown to the tenant, so that no set of keys is sure to collide
  format::Census census;
};

// Elements of a run, checked to lie in committed memory. Any part of it is a range too, which is
// how large objects are split between workers.
struct SlotRange {
  VmAddress object;  // null for roots
  VmAddress first;
  uint64_t count;
  uint64_t pattern;
  uint32_t stride;
  int32_t value_offset;
  format::RunKind kind;
  uint8_t space;
  uint8_t encoding;
  uint8_t strength;

  GCO_HOST_DEVICE SlotRange Part(uint64_t from, uint64_t elements) const {
    SlotRange part = *this;
    part.first = first + from * stride;
    part.count = elements;
    return part;
  }
};

// Where a reference was found. Both are null for a root; the slot is for a keep-alive reference.
struct Origin {
  VmAddress object;
  VmAddress slot;
};

enum class FaultKind : uint32_t {
  kNone,
  kOutside,      // of every space, and the policy there is to fail
  kUncommitted,  // or so close to it that a part of the object is
  kMisaligned,
  kUnknownKey,
  kBadRedirect,
  kBadRootSlots,
};

// How the heap contradicts its description.
struct Fault {
  FaultKind kind;
  VmAddress address;  // the reference or object at fault
  uint64_t key;       // for kUnknownKey
};

}  // namespace gcoffload
