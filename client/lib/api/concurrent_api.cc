// gcoffload.h: marking while the program runs.
#include "client/lib/api/errors.h"
#include "client/lib/cycle/collection.h"

using namespace gcoffload;
using namespace gcoffload::client;

gco_status gco_cycle_due(gco_heap* heap, uint32_t within_ms, uint32_t expected_ms) {
  GCO_TRY(NotNull(__func__, {heap}));
  GCO_TRY(heap->collection.CheckBetweenCycles(__func__));
  heap->collection.SetDue({Clock::now() + std::chrono::milliseconds(within_ms), expected_ms});
  return GCO_OK;
}

gco_status gco_closure_start(gco_heap* heap, uint32_t strong) {
  GCO_TRY(NotNull(__func__, {heap}));
  return Result(heap->collection.StartClosure(strong));
}

gco_status gco_closure_poll(gco_heap* heap, gco_list* deferred) {
  GCO_TRY(NotNull(__func__, {heap}));
  const std::optional<Status> ended = heap->collection.PollClosure(deferred);
  return ended ? Result(*ended) : Result(GCO_PENDING, "the closure is still running");
}

void gco_closure_wait(const gco_heap* heap, uint32_t timeout_ms) {
  if (heap != nullptr) heap->collection.WaitForClosure(timeout_ms);
}

void gco_cancel(gco_heap* heap) {
  if (heap != nullptr) heap->collection.Cancel();
}

gco_status gco_rescan(gco_heap* heap, gco_written* written) {
  GCO_TRY(NotNull(__func__, {heap}));
  return Result(heap->collection.Rescan(written));
}

gco_status gco_tracking_check() {
  const Status status = WriteTracker::Check();
  return status.ok() ? GCO_OK : Result(GCO_ERROR_SYSTEM, status.message());
}
