// gcoffload.h: creating a heap, its account, and fork().
#include <cerrno>

#include "client/lib/api/errors.h"
#include "client/lib/cycle/collection.h"
#include "kernels/model/validate.h"
#include "shm/sockets.h"

using namespace gcoffload;
using namespace gcoffload::client;

namespace {

constexpr uint64_t kLocalBelowBytes = 16 << 20;  // the break-even in docs/benchmarks.md

template <typename Value>
void Default(Value& value, std::type_identity_t<Value> usual) {
  if (value == Value{}) value = usual;
}

Status Complete(const gco_heap_options* given, gco_heap_options& options) {
  if (given != nullptr) GCO_RETURN_IF_ERROR(ReadStruct("gco_heap_options", given, options));
  GCO_RETURN_IF_ERROR(CheckKnownFlags(options.flags, 2 * GCO_HEAP_VERIFIABLE - 1));
  GCO_RETURN_IF_ERROR(CheckPolicy(static_cast<format::Policy>(options.outside)));
  if (options.workers > GCO_MAX_WORKERS || options.reserved != 0) {
    return {Code::kInvalidArgument,
            "workers is %u and reserved %u, but they can be %d and 0 at most", options.workers,
            options.reserved, GCO_MAX_WORKERS};
  }
  Default(options.name, program_invocation_short_name);
  Default(options.socket_dir, DefaultSocketDir());
  Default(options.workers, 1);
  Default(options.local_below_bytes, kLocalBelowBytes);
  Default(options.stall_ms, 500);
  Default(options.budget_ms, 2000);
  Default(options.budget_ms_per_gib, 30'000);
  return {};
}

}  // namespace

gco_status gco_heap_create(const gco_heap_options* options, gco_heap** heap) try {
  GCO_TRY(NotNull(__func__, {heap}));
  gco_heap_options complete{};
  GCO_TRY(Complete(options, complete));
  *heap = new gco_heap(complete);
  return GCO_OK;
} catch (const std::bad_alloc&) {
  return Result(OutOfMemory("a heap"));
}

void gco_heap_destroy(gco_heap* heap) { delete heap; }

gco_status gco_heap_maintain(gco_heap* heap) try {
  GCO_TRY(NotNull(__func__, {heap}));
  GCO_TRY(heap->collection.CheckBetweenCycles(__func__));
  return Result(heap->Maintain());
} catch (const std::bad_alloc&) {
  heap->AbandonSession(GCO_FALLBACK_NO_DAEMON, OutOfMemory("a connection"));
  return Result(OutOfMemory("a connection"));
}

gco_fallback gco_heap_absence(const gco_heap* heap) {
  return heap != nullptr ? heap->absence() : GCO_FALLBACK_NO_DAEMON;
}

gco_status gco_heap_account(gco_heap* heap, const gco_account* account) {
  GCO_TRY(NotNull(__func__, {heap}));
  GCO_TRY(heap->collection.CheckBetweenCycles(__func__));
  gco_account copy;
  GCO_TRY(ReadStruct("gco_account", account, copy));
  GCO_TRY(heap->account().Add(copy));
  return Result(heap->TellAccount());
}

gco_status gco_heap_unshare(gco_heap* heap) {
  GCO_TRY(NotNull(__func__, {heap}));
  return Result(heap->Unshare());
}

gco_status gco_heap_share(gco_heap* heap) {
  GCO_TRY(NotNull(__func__, {heap}));
  GCO_TRY(heap->collection.CheckBetweenCycles(__func__));
  return Result(heap->Share());
}

int gco_heap_is_shared(const gco_heap* heap) { return heap != nullptr && heap->shared(); }
