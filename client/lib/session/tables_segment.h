// What the VM tells the daemon through shared memory.
//
// The segment holds the description, the tables of types, each with room to grow, then the spaces'
// tables, and last one call's input. Types are written only where they have changed.
#pragma once

#include <array>

#include "client/lib/session/exchange_segment.h"

namespace gcoffload::client {

class TablesSegment {
 public:
  Status Create(Segment& segment);

  // Once `exchange` has laid out the marks. Forgets the last input.
  Status Describe(const HeapImage& image, const ExchangeSegment& exchange);

  // Forgets the last call's input.
  void BeginInput() { end_ = spaces_end_; }
  // An empty table, to which Append can add until the next one begins.
  format::Table BeginTable() const { return {SegmentOffset{end_}, 0}; }
  template <typename Entry>
  Status Append(std::span<const Entry> entries, format::Table& table) {
    GCO_RETURN_IF_ERROR(Extend(entries.size_bytes()));
    std::ranges::copy(entries, mapping_.At<Entry>(table.offset) + table.count);
    table.count += entries.size();
    return {};
  }

  // Gives back most of what an earlier cycle needed, if this one has needed far less.
  void EndCycle();

 private:
  template <typename Visit>
  void ForEachTypeTable(const HeapImage& image, Visit visit);
  void LayOutTypes(const HeapImage& image);
  Status WriteTypes(const HeapImage& image);
  Status WriteSpace(const SpaceImage& image, format::Space& space);
  Status Extend(uint64_t bytes);

  GrowingMapping mapping_;
  format::Description description_{};
  std::array<uint64_t, 5> type_capacities_{};
  uint64_t types_end_ = 0;
  uint64_t spaces_end_ = 0;
  uint64_t end_ = 0;
  uint64_t populated_ = 0;  // from `types_end_` on
  uint64_t most_in_cycle_ = 0;
};

}  // namespace gcoffload::client
