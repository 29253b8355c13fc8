// gcoffload.h: giving a heap memory.
#include "client/lib/api/errors.h"
#include "client/lib/cycle/collection.h"
#include "kernels/model/validate.h"

using namespace gcoffload;
using namespace gcoffload::client;

namespace {

Status CheckChangeable(const char* function, const gco_space* space) {
  GCO_RETURN_IF_ERROR(NotNull(function, {space}));
  return space->heap->collection.CheckDescribable(function);
}

}  // namespace

gco_status gco_space_create(gco_heap* heap, const gco_space_desc* desc, gco_space** space) try {
  GCO_TRY(NotNull(__func__, {heap, space}));
  GCO_TRY(heap->collection.CheckBetweenCycles(__func__));
  gco_space_desc copy;
  GCO_TRY(ReadStruct("gco_space_desc", desc, copy));
  GCO_TRY(heap->CreateSpace(copy, *space));
  (*space)->heap = heap;
  return GCO_OK;
} catch (const std::bad_alloc&) {
  return Result(OutOfMemory("a space"));
}

gco_status gco_space_destroy(gco_space* space) {
  GCO_TRY(NotNull(__func__, {space}));
  GCO_TRY(space->heap->collection.CheckBetweenCycles(__func__));
  space->heap->collection.ForgetLastClosure();
  space->heap->DestroySpace(space);
  return GCO_OK;
}

gco_status gco_space_info_get(const gco_space* space, gco_space_info* info) {
  GCO_TRY(NotNull(__func__, {space}));
  return Result(WriteStruct("gco_space_info", space->info(), info));
}

gco_status gco_space_commit(gco_space* space, void* address, size_t size) {
  GCO_TRY(CheckChangeable(__func__, space));
  space->heap->collection.ForgetCensusModel();
  const std::lock_guard lock(space->heap->memory_mutex());
  return Result(space->Commit(AddressOf(address), size));
}

gco_status gco_space_decommit(gco_space* space, void* address, size_t size) {
  GCO_TRY(CheckChangeable(__func__, space));
  space->heap->collection.ForgetCensusModel();
  const std::lock_guard lock(space->heap->memory_mutex());
  const Status status = space->Decommit(AddressOf(address), size);
  if (!space->heap->collection.in_cycle()) space->ClearMarksOfDecommitted();
  return Result(status);
}

gco_status gco_space_set_in_use(gco_space* space, void* address, size_t size, int in_use) {
  GCO_TRY(CheckChangeable(__func__, space));
  space->heap->collection.ForgetCensusModel();
  const std::lock_guard lock(space->heap->memory_mutex());
  const Status status = space->SetInUse(AddressOf(address), size, in_use != 0);
  if (!space->heap->collection.in_cycle()) space->ClearMarksOfDecommitted();
  return Result(status);
}

gco_status gco_space_set_span(gco_space* space, void* address, size_t size, uint32_t block_class) {
  GCO_TRY(CheckChangeable(__func__, space));
  space->heap->collection.ForgetCensusModel();
  if (block_class != GCO_CLASS_FREE) {
    const auto classes = space->heap->model().image().block_classes;
    if (block_class >= classes.size()) {
      return Result({Code::kInvalidArgument, "there is no block class %u", block_class});
    }
    GCO_TRY(CheckSpan(space->format(), classes[block_class]));
  }
  const uint64_t revision = space->revision();
  GCO_TRY(space->SetSpan(AddressOf(address), size, block_class));
  if (space->revision() != revision && block_class != GCO_CLASS_FREE) {
    space->heap->collection.NoteForRescan({AddressOf(address), size});
  }
  return GCO_OK;
}

gco_status gco_space_add_displacement(gco_space* space, uint32_t displacement) {
  GCO_TRY(CheckChangeable(__func__, space));
  return Result(space->AddDisplacement(displacement));
}
