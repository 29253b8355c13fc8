// gcoffload.h: describing the objects.
#include "client/lib/api/errors.h"
#include "client/lib/cycle/collection.h"

using namespace gcoffload;
using namespace gcoffload::client;

namespace {

Status CheckChangeable(const char* function, const gco_heap* heap) {
  GCO_RETURN_IF_ERROR(NotNull(function, {heap}));
  return heap->collection.CheckDescribable(function);
}

// For what a cycle's marks and roots depend on.
Status CheckBetweenCycles(const char* function, const gco_heap* heap) {
  GCO_RETURN_IF_ERROR(NotNull(function, {heap}));
  return heap->collection.CheckBetweenCycles(function);
}

template <typename Desc>
gco_status Add(const char* function, const char* name, gco_heap* heap, const Desc* desc,
               Status (ObjectModel::*add)(const Desc&, uint32_t&), uint32_t* number) {
  GCO_TRY(CheckChangeable(function, heap));
  Desc copy;
  GCO_TRY(ReadStruct(name, desc, copy));
  uint32_t unwanted = 0;
  return Result((heap->model().*add)(copy, number != nullptr ? *number : unwanted));
}

}  // namespace

gco_status gco_census_request(gco_heap* heap, const gco_census_options* options) {
  GCO_TRY(CheckBetweenCycles(__func__, heap));
  return Result(heap->model().RequestCensus(options));
}

gco_status gco_range_add(gco_heap* heap, const void* address, size_t size, gco_policy policy) {
  GCO_TRY(CheckBetweenCycles(__func__, heap));
  return Result(heap->model().AddRange({AddressOf(address), size}, policy));
}

gco_status gco_encoding_add(gco_heap* heap, const gco_encoding_desc* desc, uint32_t* encoding) {
  GCO_TRY(CheckBetweenCycles(__func__, heap));
  return Add(__func__, "gco_encoding_desc", heap, desc, &ObjectModel::AddEncoding, encoding);
}

gco_status gco_row_add(gco_heap* heap, const gco_row_desc* desc, uint32_t* row) {
  return Add(__func__, "gco_row_desc", heap, desc, &ObjectModel::AddRow, row);
}

gco_status gco_block_class_add(gco_heap* heap, const gco_block_class_desc* desc,
                               uint32_t* block_class) {
  return Add(__func__, "gco_block_class_desc", heap, desc, &ObjectModel::AddBlockClass,
             block_class);
}

gco_status gco_row_replace(gco_heap* heap, uint32_t row, const gco_row_desc* desc) {
  GCO_TRY(CheckChangeable(__func__, heap));
  gco_row_desc copy;
  GCO_TRY(ReadStruct("gco_row_desc", desc, copy));
  return Result(heap->model().ReplaceRow(row, copy));
}

gco_status gco_row_remove(gco_heap* heap, uint32_t row) {
  GCO_TRY(CheckChangeable(__func__, heap));
  return Result(heap->model().RemoveRow(row));
}
