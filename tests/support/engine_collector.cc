#include "tests/support/engine_collector.h"

namespace gcoffload::test {

namespace {

Pages MapMarks(const SpaceImage& image) {
  return Pages::Map(
      RoundUp(image.chunks.size() * format::MarkWordsInChunk(image.space) * 8 + 1, 4096));
}

}  // namespace

Status EngineCollector::Load(const TestHeap& heap) {
  heap_ = &heap;
  description_ = std::make_unique<MarkedImage>(heap);
  spaces_.assign(description_->image().spaces.begin(), description_->image().spaces.end());
  for (SpaceImage& space : spaces_) {
    space.marks = bitmaps_.emplace_back(MapMarks(space)).get<uint64_t>();
    space.published = bitmaps_.emplace_back(MapMarks(space)).get<uint64_t>();
  }
  tracer_ = engine_.NewTracer();
  cycle_ = std::make_unique<Cycle>(*tracer_);
  return {};
}

HeapImage EngineCollector::Image() const {
  HeapImage image = description_->image();
  image.spaces = spaces_;
  image.concurrent = concurrent;
  return image;
}

Status EngineCollector::Redescribe(std::span<const AddressRange> written) {
  cycle_->Suspend();
  description_ = std::make_unique<MarkedImage>(*heap_);
  for (size_t i = 0; i < spaces_.size(); ++i) {
    const SpaceImage before = std::exchange(spaces_[i], description_->image().spaces[i]);
    spaces_[i].marks = before.marks;
    spaces_[i].published = before.published;
  }
  SheetSet marked;
  if (!marked.Cover(spaces_)) return OutOfMemory("marks");
  for (uint32_t i = 0; i < spaces_.size(); ++i) {
    ForEachWholeChunk(i, spaces_[i], [&](const format::ChunkSheets& chunk) { marked.Add(chunk); });
  }
  GCO_RETURN_IF_ERROR(cycle_->CheckContinues(Image()));
  GCO_RETURN_IF_ERROR(cycle_->Resume(Image(), marked, control));
  tracer_->NoteWrites(written);
  return cycle_->AddRescans(written);
}

void EngineCollector::NoteWrites(const Step& step) {
  for (const Write& write : step.writes) tracer_->NoteWrites({{{write.address, write.width}}});
}

Status EngineCollector::Prepare(const Step& step) {
  for (SpaceImage space : spaces_) {
    if (!step.keep_marks) ClearMarks(space);
    space.marks = space.published;
    ClearMarks(space);
  }
  timings.Reset();
  NoteWrites(step);
  GCO_RETURN_IF_ERROR(cycle_->Prepare(Image()));
  for (uint32_t i = 0; step.keep_marks && i < spaces_.size(); ++i) {
    cycle_->changes().AddSpace(i, spaces_[i]);
  }
  return {};
}

std::vector<const uint64_t*> EngineCollector::Marks() {
  std::vector<const uint64_t*> marks(spaces_.size());
  std::ranges::transform(spaces_, marks.begin(), &SpaceImage::marks);
  return marks;
}

Status EngineCollector::TakeInput(const Step& step) {
  for (const VmAddress object : step.preset_marks) {
    const auto number = static_cast<uint32_t>(heap_->SpaceIndexOf(object));
    const SpaceImage& space = spaces_[number];
    SetMark(space.space, space.marks, object);
    cycle_->changes().AddObject(number, object - space.space.base);
  }
  NoteWrites(step);
  return cycle_->AddRoots(step.roots);
}

Status EngineCollector::FindSlots(const Step& step, std::vector<VmAddress>& found) {
  GCO_RETURN_IF_ERROR(TakeInput(step));
  const auto& [base, targets, shift, encoding] = step.search;
  GCO_RETURN_IF_ERROR(
      cycle_->FindSlots({base, targets.data(), targets.size(), shift, encoding}, timings, control));
  found.assign(cycle_->slots().begin(), cycle_->slots().end());
  return {};
}

Status EngineCollector::Closure(const Step& step, std::vector<format::Item>& deferred) {
  GCO_RETURN_IF_ERROR(TakeInput(step));
  GCO_RETURN_IF_ERROR(cycle_->Closure(step.strengths, false, timings, control));
  deferred.assign(cycle_->list().begin(), cycle_->list().end());
  return {};
}

Status EngineCollector::PostClosure(uint32_t strengths, std::vector<format::Item>& dead) {
  GCO_RETURN_IF_ERROR(cycle_->PostClosure(strengths));
  dead.assign(cycle_->list().begin(), cycle_->list().end());
  return {};
}

Status EngineCollector::Release(uint64_t& marked_objects) {
  cycle_->Release();
  marked_objects = stats.emplace_back(cycle_->stats()).marked_objects;
  return {};
}

void EngineCollector::Unload() {
  cycle_.reset();
  tracer_.reset();
  bitmaps_.clear();
}

Status EngineCollector::Collect(const Step& prepare) {
  GCO_RETURN_IF_ERROR(Prepare(prepare));
  std::vector<format::Item> deferred;
  const Status status = Closure(heap_->script.front(), deferred);
  uint64_t marked_objects = 0;
  GCO_RETURN_IF_ERROR(Release(marked_objects));
  return status;
}

}  // namespace gcoffload::test
