#include "kernels/cycle/cycle.h"

#include <tuple>

#include "kernels/model/marked_objects.h"
#include "kernels/model/validate.h"

namespace gcoffload {

Status Cycle::Prepare(const HeapImage& image, const JobControl& control) {
  stats_ = {};
  ledger_.Reset(max_items_);
  frontier_.Clear();
  rescanner_.Reset();
  GCO_RETURN_IF_ERROR(model_.Compile(image, control));
  if (!changes_.BeginCycle(image.spaces)) return OutOfMemory("the changes to marks");
  tracer_.Prepare(model_);
  return {};
}

// Marks, pending items and roots all go on meaning what they did.
Status Cycle::CheckContinues(const HeapImage& image) const {
  const auto continues = [](const SpaceImage& now, const SpaceImage& before) {
    const auto identity = [](const format::Space& space) {
      return std::tie(space.id, space.base, space.size, space.kind, space.granule_shift);
    };
    return identity(now.space) == identity(before.space) &&
           now.chunks.size() >= before.chunks.size();
  };
  if (image.concurrent && std::ranges::equal(image.spaces, model_.spaces(), continues)) return {};
  return {Code::kInvalidArgument,
          "a new description must be concurrent and have the same spaces, none with fewer chunks"};
}

Status Cycle::Resume(const HeapImage& image, const SheetSet& marked, const JobControl& control) {
  const uint32_t encodings = model_.view().encoding_count;
  GCO_RETURN_IF_ERROR(model_.Compile(image, control));
  if (model_.view().encoding_count < encodings) {
    return {Code::kInvalidArgument, "a new description cannot have fewer encodings"};
  }
  if (!changes_.Follow(image.spaces) || !rescanner_.Follow(image.spaces)) {
    return OutOfMemory("the changes to marks");
  }
  tracer_.Resume(model_, marked);
  return {};
}

Status Cycle::AddRoots(std::span<const format::Root> roots, const JobControl& control) {
  constexpr size_t kPiece = 1 << 13;  // stays in the cache from the copy to the check
  PageVector<format::Root>& all = frontier_.roots;
  const size_t before = all.size();
  if (!all.Reserve(before + roots.size())) return OutOfMemory("roots");
  GCO_RETURN_IF_ERROR(InPieces(roots.size(), kPiece, control, [&](size_t first, size_t count) {
    format::Root* const copy = &all[before + first];
    std::copy_n(&roots[first], count, copy);
    return CheckRoots({copy, count}, model_.view().encoding_count, first);
  }));
  all.SetSize(before + roots.size());
  most_roots_ = std::max(most_roots_, all.size());
  return {};
}

Job Cycle::NewJob(uint32_t strong, PhaseTimings& timings, const JobControl& control) {
  Job job{model_, ledger_, frontier_, changes_, timings, stats_, control, strong};
  job.most_workers = most_workers_;
  job.in_background = in_background_;
  job.due = due_;
  job.forecast = forecast_;
  return job;
}

Status Cycle::Closure(uint32_t strong, bool list_pending, PhaseTimings& timings,
                      const JobControl& control) {
  ++stats_.closures;
  GCO_RETURN_IF_ERROR(ledger_.Open(model_.view(), strong, frontier_.roots));
  Job job = NewJob(strong, timings, control);
  GCO_RETURN_IF_ERROR(rescanner_.AddWork(job));
  const Status status = tracer_.Trace(job);
  if (job.fault.kind != FaultKind::kNone) return ExplainFault(model_.view(), job.fault, control);
  GCO_RETURN_IF_ERROR(status);

  changed_.Clear();
  for (size_t i = 0; i < changes_.in_closure().size(); ++i) {
    if (!changed_.Push(changes_.in_closure()[i])) return OutOfMemory("the changes to marks");
  }
  rescanner_.NoteMarks(changes_.in_closure());
  changes_.EndClosure();
  if (!job.published && HasPublishedMarks(model_.spaces())) {
    const PhaseScope scope(timings, Phase::kPublish);
    for (const format::ChunkSheets& chunk : changed_) {
      PublishSheets(model_.spaces(), chunk);
      control.ShowProgress(Clock::now());
    }
  }
  return ledger_.Close(model_.view(), list_pending);
}

Status CheckQuery(const SlotQuery& query, size_t encodings) {
  if (query.encoding >= encodings) {
    return {Code::kInvalidArgument, "there is no encoding %u", query.encoding};
  }
  if (query.region_shift > 48 || query.regions > format::kMaxTargetRegions) {
    return {Code::kInvalidArgument, "there may be up to 2^24 regions, of up to 2^48 bytes"};
  }
  return {};
}

Status Cycle::FindSlots(SlotQuery query, PhaseTimings& timings, const JobControl& control) {
  GCO_RETURN_IF_ERROR(CheckQuery(query, model_.view().encoding_count));
  if (!targets_.Assign({query.targets, query.regions}) || !targets_.Push(0)) {
    return OutOfMemory("the target regions");
  }
  query.targets = targets_.data();
  slots_.Clear();
  Job job = NewJob(0, timings, control);
  return tracer_.FindSlots(job, query, slots_);
}

void Cycle::Release() {
  targets_.Trim();
  slots_.Trim();
  tracer_.Release();
  ledger_.Reset(max_items_);
  frontier_.roots.Recycle(std::exchange(most_roots_, 0));
  rescanner_.Reset();
  frontier_.objects.Trim();
  frontier_.ranges.Trim();
}

}  // namespace gcoffload
