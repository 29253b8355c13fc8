// Reads a tenant's description, and checks every range that it names. The tables that the model
// does not copy for itself are copied out of the tenant's reach here.
#pragma once

#include <array>
#include <vector>

#include "daemon/config/options.h"
#include "daemon/tenant/attached_segments.h"
#include "kernels/model/model.h"

namespace gcoffload::daemon {

class HeapReader {
 public:
  explicit HeapReader(const Limits& limits) : limits_(limits) {}

  // The results point into `segments`, and last until the next Read. The spaces have no marks yet.
  Status Read(const Segments& segments, const Model& compiled);

  const HeapImage& image() const { return image_; }
  uint64_t committed_bytes() const { return committed_bytes_; }
  std::span<SpaceImage> spaces() { return spaces_; }
  std::span<format::Item> list() const { return list_; }
  std::span<format::ChunkSheets> changes() const { return changes_; }

  // An array of the tables segment, which may change while it is read.
  template <typename Entry>
  Status Find(const char* name, const format::Table& table, std::span<const Entry>& found) const {
    const auto array = tables_->mapping().bytes().Array<Entry>(table);
    if (table.count != 0 && !array) {
      return {Code::kInvalidArgument, "the table of %s is misaligned or outside its segment", name};
    }
    found = array.value_or(std::span<const Entry>());
    return CheckTableBytes(name, found.size_bytes());
  }

 private:
  Status CheckTableBytes(const char* name, uint64_t bytes) const;
  template <typename Entry>
  Status Take(const char* name, const format::Table& table, uint64_t most,
              std::span<const Entry>& entries);
  template <typename Entry>
  Status Copy(const char* name, const format::Table& table, uint64_t most, PageVector<Entry>& copy);
  Status ReadDescription(format::Description& description) const;
  Status ReadTypes(const format::Description& description);
  Status ReadSpace(const format::Space& space, const Segments& segments,
                   PageVector<format::Chunk>& chunks);
  Status ReadExchange(const format::Description& description, const WritableCheckedRange& exchange);
  Status CheckCommitted(const Segments& segments);

  const Limits& limits_;
  const TenantSegment* tables_ = nullptr;
  uint64_t table_bytes_ = 0;
  uint64_t committed_bytes_ = 0;
  HeapImage image_;
  std::vector<SpaceImage> spaces_;
  std::array<PageVector<format::Chunk>, format::kMaxSpaces> chunks_;
  PageVector<format::Space> descriptions_;
  PageVector<format::Range> ranges_;
  std::span<format::Item> list_;
  std::span<format::ChunkSheets> changes_;
};

}  // namespace gcoffload::daemon
