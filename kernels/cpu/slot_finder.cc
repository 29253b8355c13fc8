#include "kernels/cpu/slot_finder.h"

namespace gcoffload {

Status SlotFinder::Find(Job& job, const SlotQuery& query, PageVector<VmAddress>& found) {
  const HeapView& heap = job.model.view();
  bool has_memory = walks_.Reserve() && sieve_.Build(heap, query);
  pieces_.Clear();
  for (uint32_t space = 0; space < heap.space_count; ++space) {
    const SpaceView& view = heap.spaces[space];
    for (uint32_t chunk = 0; chunk * format::kChunkSize < view.extent; ++chunk) {
      if (view.stretches[chunk].end != 0) has_memory &= pieces_.Push({space, chunk});
    }
  }
  if (!has_memory) return OutOfMemory("worker states");
  if (pieces_.empty()) return {};

  job_ = &job;
  query_ = query;
  next_ = 0;
  listed_ = 0;
  outcome_ = {};
  LimitWorkers(job.most_workers);
  SetUrgency(job.in_background, job.due, job.forecast);
  gang_.Run(*this, 1, job.control);

  job.stats.batch_size = std::max(job.stats.batch_size, batch_size());
  walks_.MergeInto(job.timings, Phase::kFindSlots);
  walks_.ForEach([&](uint32_t, Walk& walk) {
    job.stats.workers_cpu += std::exchange(walk.cpu, {});
    if (found.empty()) found.swap(walk.found);
    if (outcome_.ok() && !found.Append(walk.found)) outcome_ = OutOfMemory("slots");
    walk.found.Trim();
  });
  return outcome_;
}

void SlotFinder::Work(uint32_t worker) {
  Walk& walk = walks_.For(worker);
  const WorkerScope scope(walk.timing);
  const Clock::duration cpu_before = CpuTime();
  const Status status = TakePieces(walk, gang_.BeginTurn(scope.start()));
  walk.cpu += CpuTime() - cpu_before;
  if (status.ok()) return;
  Finish();
  const std::lock_guard lock(outcome_mutex_);
  if (outcome_.ok()) outcome_ = status;
}

Status SlotFinder::TakePieces(Walk& walk, Gang::Turn turn) {
  const Job& job = *job_;
  for (Clock::time_point before = turn.start; !finished();) {
    const size_t index = next_.fetch_add(1, std::memory_order_relaxed);
    if (index >= pieces_.size()) break;
    if (index + 1 == pieces_.size()) Finish();
    const auto [space, chunk] = pieces_[index];
    const size_t had = walk.found.size();
    GCO_RETURN_IF_ERROR(
        SearchChunk(job, query_, sieve_, job.model.view().spaces[space], chunk, walk.found));
    const size_t added = walk.found.size() - had;
    walk.timing.objects += added;
    if (listed_.fetch_add(added, std::memory_order_relaxed) + added > job.ledger.max_items()) {
      return job.ledger.OverLimit();
    }

    const Clock::time_point now = Clock::now();
    if (job.forecast != nullptr) job.forecast->NoteWork(now - std::exchange(before, now));
    GCO_RETURN_IF_ERROR(job.control.Poll(now));
    gang_.NoteAdvance(*this, now);
    if (gang_.ShouldYield(*this, turn, now)) break;
  }
  return {};
}

}  // namespace gcoffload
