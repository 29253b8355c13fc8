// A heap for tests: its bytes, its description in the shared-memory format's terms, and a script of
// the calls that a VM would make on it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "shm/heap_image.h"

namespace gcoffload::test {

// Addresses that this process keeps reserved, so that the client library can map a test heap where
// it claims to be. The low arena lies below 2^31. The high one starts at a multiple of 2^32.
inline constexpr uint64_t kArenaSize = uint64_t{1} << 30;
VmAddress LowArena();
VmAddress HighArena();

constexpr format::Field Constant(int64_t value) { return {.addend = value}; }

inline format::Root RootAt(VmAddress address) { return {.address = address}; }

// The bits that make a slot refer to `address`, if the encoding has any.
std::optional<uint64_t> Encode(const format::Encoding& encoding, VmAddress address,
                               bool weak = false);

struct Write {
  VmAddress address;
  uint64_t value;
  uint32_t width;
};

// As gco_slot_query.
struct Search {
  VmAddress base;
  std::vector<uint8_t> targets;
  uint32_t region_shift;
  uint32_t encoding;
};

struct Step {
  enum Kind { kPrepare, kClosure, kPostClosure, kFindSlots };

  Kind kind = kClosure;  // kPrepare ends the cycle before it. A script begins with an implied one.
  std::vector<format::Root> roots;
  uint32_t strengths = 0;  // those that count as strong, or those to list
  std::vector<VmAddress> preset_marks;
  std::vector<Write> writes;  // made just before the step
  bool keep_marks = false;    // for kPrepare
  Search search;
};

class TestHeap {
 public:
  struct Unmap {
    size_t size;
    void operator()(std::byte* data) const;
  };

  // Reading an uncommitted chunk of `data`, or just outside it, is a segmentation fault.
  struct Space {
    format::Space space;
    std::vector<format::Chunk> chunks;
    std::vector<format::Block> blocks;
    std::unique_ptr<std::byte, Unmap> data;

    std::vector<AddressRange> Stretches() const;
  };

  // `chunks` has an 'x' for each committed chunk and a '.' for each other; by default all are
  // committed. Zero shifts stand for 8-byte granules and 4 KiB blocks.
  void AddSpace(format::Space space, std::string_view chunks = "");
  // Zero stands for a width of 8.
  uint8_t AddEncoding(format::Encoding encoding);
  // Zero stands for a stride of one slot and a pattern of 1.
  uint32_t AddRow(format::Row row, const std::vector<format::Run>& row_runs = {});
  uint32_t AddBlockClass(const format::BlockClass& block_class);
  void SetSpan(VmAddress address, uint64_t size, uint32_t block_class);
  void SetBounds(VmAddress object, uint64_t size);

  size_t SpaceIndexOf(VmAddress address) const;
  std::byte* BytesAt(VmAddress address) const;
  uint64_t Load(VmAddress address, uint32_t width = 8) const;
  void Store(VmAddress address, uint64_t value, uint32_t width = 8);
  // Changes only the field's own bits.
  void StoreField(VmAddress object, const format::Field& field, uint64_t value);
  void StoreReference(VmAddress slot, VmAddress target, uint8_t encoding = 0, bool weak = false);

  void AddClosure(const std::vector<VmAddress>& roots, uint32_t strong = 0);
  void AddPostClosure(uint32_t strengths = UINT32_MAX);

  std::vector<Space> spaces;
  format::Policy outside = format::Policy::kError;
  std::vector<format::Range> ranges;
  std::vector<format::Encoding> encodings;
  std::vector<format::Row> rows;
  std::vector<format::Run> runs;
  std::vector<format::BlockClass> block_classes = {{}};
  format::Census census{};
  std::vector<Step> script;
};

// A view of a test heap with marks of its own, all clear at first.
class MarkedImage {
 public:
  explicit MarkedImage(const TestHeap& heap);
  MarkedImage(const MarkedImage&) = delete;
  MarkedImage& operator=(const MarkedImage&) = delete;

  const HeapImage& image() const { return image_; }
  std::vector<const uint64_t*> marks() const;

  void Mark(VmAddress object);
  void Clear();

 private:
  const TestHeap& heap_;
  std::vector<std::vector<uint64_t>> marks_;
  std::vector<SpaceImage> spaces_;
  HeapImage image_;
};

// Sets the mark of `object` in a bitmap of `space`.
void SetMark(const format::Space& space, uint64_t* marks, VmAddress object);

// The address of every bit set for a committed chunk, in order. `marks` has a bitmap for each
// space.
std::vector<VmAddress> MarkedAddresses(const TestHeap& heap,
                                       const std::vector<const uint64_t*>& marks);

}  // namespace gcoffload::test
