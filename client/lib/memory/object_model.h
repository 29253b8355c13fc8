// The object model as the VM describes it, kept in the shared-memory format's terms.
#pragma once

#include <gcoffload.h>

#include "shm/heap_image.h"
#include "shm/page_vector.h"

namespace gcoffload::client {

class ObjectModel {
 public:
  Status AddRange(AddressRange addresses, uint32_t policy);
  Status AddEncoding(const gco_encoding_desc& desc, uint32_t& number);
  Status AddRow(const gco_row_desc& desc, uint32_t& number);
  Status ReplaceRow(uint32_t number, const gco_row_desc& desc);
  Status RemoveRow(uint32_t number);
  Status AddBlockClass(const gco_block_class_desc& desc, uint32_t& number);
  Status RequestCensus(const gco_census_options* options);

  // All but the spaces and the policy for the outside.
  HeapImage image() const {
    return {.model_revision = revision_,
            .ranges = ranges_,
            .encodings = encodings_,
            .rows = rows_,
            .runs = runs_,
            .block_classes = block_classes_,
            .census = census_,
            .model_lineage = lineage_,
            .changed_rows = changed_rows_};
  }

 private:
  Status CheckRowNumber(uint32_t number) const;
  Status MakeRow(const gco_row_desc& desc, format::Row& row);
  Status MakeRun(const gco_run* given, format::Run& run) const;
  void SetRow(uint32_t number, const format::Row& row);
  void CompactRuns();
  void BeginLineage();

  uint64_t revision_ = 1;
  uint64_t lineage_ = 1;
  PageVector<uint32_t> changed_rows_;
  format::Census census_{};
  PageVector<format::Range> ranges_;
  PageVector<format::Encoding> encodings_;
  PageVector<format::Row> rows_;
  PageVector<uint32_t> removed_rows_;
  PageVector<format::Run> runs_;
  size_t runs_in_use_ = 0;
  PageVector<format::BlockClass> block_classes_;
};

}  // namespace gcoffload::client
