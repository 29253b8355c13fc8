#include "kernels/cuda/heap_copy.h"

#include "kernels/model/marked_objects.h"

namespace gcoffload::cuda {

Status HeapCopy::Plan(const Model& model) {
  std::vector<std::unique_ptr<SpaceCopy>> earlier = std::exchange(spaces_, {});
  for (const SpaceImage& image : model.spaces()) {
    const auto same =
        std::ranges::find_if(earlier, [&](const auto& copy) { return copy && copy->IsOf(image); });
    spaces_.push_back(same != earlier.end()
                          ? std::move(*same)
                          : std::make_unique<SpaceCopy>(pool_, retired_, tuning_, image));
  }
  earlier.clear();
  for (size_t i = 0; i < spaces_.size(); ++i) {
    GCO_RETURN_IF_ERROR(spaces_[i]->Plan(model.view(), model.view().spaces[i], model.spaces()[i]));
  }
  GCO_RETURN_IF_ERROR(marks_.Plan(model));
  std::vector<SpaceMemory> memory(spaces_.size());
  for (size_t i = 0; i < spaces_.size(); ++i) {
    memory[i] = {spaces_[i]->data(), marks_.marks(i), marks_.changed_sheets(i)};
  }
  return model_.Send(model, memory);
}

void HeapCopy::Invalidate(const Writes& writes) {
  for (size_t i = 0; i < spaces_.size(); ++i) spaces_[i]->Invalidate(writes[i]);
}

Status HeapCopy::RequireSlots(const Model& model, const Frontier& frontier) {
  const HeapView& heap = model.view();
  const uint64_t most = 4 * model.committed_bytes();
  uint64_t required = 0;
  const auto require = [&](AddressRange bytes) {
    const SpaceView* const space = FindSpace(heap, bytes.begin);
    if (space == nullptr || space->kind != format::SpaceKind::kBlocks || required > most) return;
    const uint64_t offset = bytes.begin - space->base;
    // The kernel reports the rest as a fault.
    if (!CommittedAround(*space, offset).Holds(offset, bytes.size) || bytes.size == 0) return;
    required += bytes.size;
    spaces_[space - heap.spaces]->Require(heap, *space, {offset, offset + bytes.size});
  };
  for (const format::Root& root : frontier.roots) {
    if (root.kind != format::RootKind::kSlots) continue;
    require({root.address, uint64_t{root.count} * heap.encodings[root.encoding].width});
  }
  for (const SlotRange& range : frontier.ranges) require(BytesOf(heap, range));
  if (required <= most) return {};
  return {Code::kResourceExhausted, "the roots name the same slots again and again"};
}

Status HeapCopy::UploadSome() {
  for (const auto& space : spaces_) GCO_RETURN_IF_ERROR(space->UploadSome(link_));
  return {};
}

bool HeapCopy::PinOne() {
  return marks_.PinOne() ||
         std::ranges::any_of(spaces_, [](const auto& space) { return space->pins().PinOne(); });
}

bool HeapCopy::pinning_unfinished() const {
  return std::ranges::any_of(spaces_, [](const auto& space) { return space->pins().unfinished(); });
}

void HeapCopy::RetirePins(Pins which) {
  marks_.RetirePins();
  if (which != Pins::kAll) return;
  for (const auto& space : spaces_) space->pins().RetireAll();
}

bool HeapCopy::TidyOne() {
  return retired_.UnpinOne() || marks_.DropSpare() ||
         std::ranges::any_of(spaces_, &SpaceCopy::DropSpare);
}

void HeapCopy::Evict() {
  spaces_.clear();
  model_.Evict();
  marks_.Evict();
}

}  // namespace gcoffload::cuda
