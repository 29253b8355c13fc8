// A heap's encodings, rows, runs and block classes: copied, checked and compiled. An update costs
// by the entries that are new or changed, as long as the description keeps its lineage.
#pragma once

#include "kernels/cycle/job_control.h"
#include "kernels/model/heap_view.h"
#include "shm/heap_image.h"
#include "shm/page_vector.h"

namespace gcoffload {

class TypeTables {
 public:
  // Fills in its part of `view`, which must be the same one each time.
  explicit TypeTables(HeapView& view) : view_(view) {}

  bool IsCurrent(uint64_t model_revision) const {
    return model_revision != 0 && model_revision == revision_;
  }
  // After a failure the next update starts afresh.
  Status Update(const HeapImage& image, const JobControl& control);

  // Changes whenever any of the arrays does.
  uint64_t generation() const { return generation_; }

 private:
  bool CanGoOnTo(const HeapImage& image) const;
  void StartAfresh(const HeapImage& image);
  Status AddEncodings(std::span<const format::Encoding> all);
  Status AddRuns(std::span<const format::Run> all, const JobControl& control);
  Status AddBlockClasses(std::span<const format::BlockClass> all);
  Status UpdateRows(const HeapImage& image, const JobControl& control);
  Status GrowIndex(size_t rows, const JobControl& control);
  Status Index(uint32_t number);
  void Unindex(uint32_t number);
  RowEntry& PlaceOf(uint64_t key);

  HeapView& view_;
  uint64_t revision_ = 0;
  uint64_t lineage_ = 0;
  uint64_t generation_ = 0;
  size_t changed_rows_read_ = 0;
  uint64_t runs_in_rows_ = 0;
  uint32_t redirects_ = 0;
  PageVector<format::Encoding> encodings_;
  PageVector<RowEntry> row_index_;
  PageVector<format::Row> rows_;
  PageVector<format::Run> runs_;
  PageVector<BlockClassView> block_classes_;
};

}  // namespace gcoffload
