#include "kernels/cuda/mark_copy.h"

#include "kernels/cuda/unit_set.h"

namespace gcoffload::cuda {
namespace {

std::byte* BytesAt(uint64_t* words, uint64_t offset) {
  return reinterpret_cast<std::byte*>(words) + offset;
}

uint64_t MarkBytesInChunk(const SpaceImage& image) {
  return format::MarkWordsInChunk(image.space) * sizeof(uint64_t);
}

}  // namespace

Status MarkCopy::Plan(const Model& model) {
  while (spaces_.size() > model.spaces().size()) spaces_.pop_back();
  while (spaces_.size() < model.spaces().size()) spaces_.emplace_back(pool_, retired_);
  uint64_t chunks = 0;
  for (size_t i = 0; i < spaces_.size(); ++i) {
    Space& space = spaces_[i];
    space.chunks = DivideRoundingUp(model.view().spaces[i].extent, format::kChunkSize);
    space.first_chunk = std::exchange(chunks, chunks + space.chunks);
    space.bytes = space.chunks * MarkBytesInChunk(model.spaces()[i]);
    PlanPins(space, model.spaces()[i]);
  }
  fetched_.resize(chunks);
  GCO_RETURN_IF_ERROR(changed_.ReserveRoomily(std::max(chunks * sizeof(Counter), kUnit)));
  link_.Zero(changed_.get(), chunks * sizeof(Counter));
  return PlanBitmaps(model);
}

// Each has room for its whole space, and starts at a group's boundary so that no move spans two
// chunks of the buffer. Only the units with the marks of committed chunks are cleared.
Status MarkCopy::PlanBitmaps(const Model& model) {
  std::vector<uint64_t> starts;
  std::vector<Bounds> used;
  uint64_t size = 0;
  for (const SpaceImage& image : model.spaces()) {
    const uint64_t in_chunk = MarkBytesInChunk(image);
    ForEachStretch(image.chunks, [&](uint64_t first, uint64_t end) {
      used.push_back(
          {size + first * in_chunk / kUnit * kUnit, size + RoundUp(end * in_chunk, kUnit)});
    });
    const uint64_t most_chunks =
        DivideRoundingUp(std::min(image.space.size, Work::kOffsetLimit), format::kChunkSize);
    starts.push_back(std::exchange(size, size + RoundUp(most_chunks * in_chunk, kGroup)));
  }
  counted_ = model.view().census.enabled != 0 ? static_cast<ptrdiff_t>(size / 8) : 0;
  for (size_t i = 0, count = used.size(); counted_ != 0 && i < count; ++i) {
    used.push_back({used[i].begin + size, used[i].end + size});
  }

  GCO_RETURN_IF_ERROR(bitmaps_.Cover(2 * size));
  for (const Bounds bytes : used) bitmaps_.Want(bytes);
  GCO_RETURN_IF_ERROR(bitmaps_.Charge());
  for (const auto [begin, end] : used) {
    for (uint64_t chunk = begin / format::kChunkSize; chunk * format::kChunkSize < end; ++chunk) {
      GCO_RETURN_IF_ERROR(bitmaps_.Back(chunk));
    }
    link_.Zero(bitmaps_.get() + begin, end - begin);
  }
  for (size_t i = 0; i < spaces_.size(); ++i) {
    spaces_[i].remote = reinterpret_cast<uint64_t*>(bitmaps_.get() + starts[i]);
  }
  return {};
}

void MarkCopy::PlanPins(Space& space, const SpaceImage& image) const {
  // Unlike the extent, this seldom changes.
  const uint64_t bytes = image.chunks.size() * MarkBytesInChunk(image);
  space.own.Cover(image.marks, bytes);
  space.published.Cover(image.published, bytes);
  for (uint64_t chunk = 0; chunk < space.chunks && tuning_.pin != 0; ++chunk) {
    if (image.chunks[chunk].committed == 0) continue;
    const uint64_t piece = chunk * MarkBytesInChunk(image) / PinnedRange::kPiece;
    space.own.Want(piece);
    space.published.Want(piece);
  }
}

// Calls units(offset of a group, its units) for the units that hold these sheets, and rest(offset,
// size) if the bitmap ends inside one of them. Other sheets that share a unit come along, which is
// harmless: the side that sends has every mark that the other has.
template <typename Units, typename Rest>
void MarkCopy::ForEachPart(const Model& model, const format::ChunkSheets& chunk, Units units,
                           Rest rest) {
  const uint64_t bytes = spaces_[chunk.space].bytes;
  const uint64_t whole = bytes / kUnit * kUnit;
  uint64_t open_group = 0;
  uint64_t open_units = 0;
  bool has_rest = false;
  ForEachSheetRun(model.spaces()[chunk.space].space, chunk, [&](uint64_t first, uint64_t count) {
    const uint64_t end = (first + count) * 8;
    has_rest |= end > whole;
    ForEachGroup({first * 8, std::min(end, whole)}, [&](uint64_t group, uint64_t more) {
      if (group != open_group && open_units != 0) {
        units(open_group * kGroup, std::exchange(open_units, 0));
      }
      open_group = group;
      open_units |= more;
    });
  });
  if (open_units != 0) units(open_group * kGroup, open_units);
  if (has_rest) rest(whole, bytes - whole);
}

void MarkCopy::Send(const Model& model, const SheetSet& sheets) {
  for (size_t i = 0; i < sheets.size(); ++i) {
    const format::ChunkSheets chunk = sheets[i];
    const Space& space = spaces_[chunk.space];
    uint64_t* const host = model.spaces()[chunk.space].marks;
    const auto send_to = [&](uint64_t* remote) {
      ForEachPart(
          model, chunk,
          [&](uint64_t at, uint64_t units) {
            link_.SendUnits(BytesAt(remote, at), BytesAt(host, at), space.own.Mapped(at), units);
          },
          [&](uint64_t at, uint64_t size) {
            link_.Send(BytesAt(remote, at), BytesAt(host, at), size);
          });
    };
    send_to(space.remote);
    if (counted_ != 0) send_to(space.remote + counted_);
  }
}

Status MarkCopy::FetchChanges() {
  link_.Fetch(fetched_.data(), changed_.get(), fetched_.size() * sizeof(Counter));
  GCO_RETURN_IF_ERROR(link_.Finish());
  changes_.clear();
  for (uint32_t number = 0; number < spaces_.size(); ++number) {
    for (uint32_t chunk = 0; chunk < spaces_[number].chunks; ++chunk) {
      const uint64_t sheets = fetched_[spaces_[number].first_chunk + chunk];
      if (sheets != 0) changes_.push_back({number, chunk, sheets});
    }
  }
  return {};
}

void MarkCopy::FetchInto(uint64_t* host, const PinnedRange& pins, const Model& model,
                         const format::ChunkSheets& chunk) {
  uint64_t* const remote = spaces_[chunk.space].remote;
  ForEachPart(
      model, chunk,
      [&](uint64_t at, uint64_t units) {
        link_.FetchUnits(BytesAt(host, at), pins.Mapped(at), BytesAt(remote, at), units);
      },
      [&](uint64_t at, uint64_t size) {
        link_.Fetch(BytesAt(host, at), BytesAt(remote, at), size);
      });
}

// What is not pinned, the job's owner publishes faster from the model's marks.
bool MarkCopy::CanPublish(const Job& job) const {
  const SheetSet& sheets = job.changes.in_closure();
  for (size_t i = 0; i < sheets.size(); ++i) {
    const format::ChunkSheets chunk = sheets[i];
    const uint64_t offset = chunk.chunk * MarkBytesInChunk(job.model.spaces()[chunk.space]);
    if (spaces_[chunk.space].published.Mapped(offset) == nullptr) return false;
  }
  return true;
}

Status MarkCopy::Return(Job& job, bool last) {
  const std::span<const SpaceImage> images = job.model.spaces();
  for (const format::ChunkSheets& chunk : changes_) {
    job.changes.Add(chunk);
    FetchInto(images[chunk.space].marks, spaces_[chunk.space].own, job.model, chunk);
  }
  job.published = last && CanPublish(job);
  for (size_t i = 0; job.published && i < job.changes.in_closure().size(); ++i) {
    const format::ChunkSheets chunk = job.changes.in_closure()[i];
    FetchInto(images[chunk.space].published, spaces_[chunk.space].published, job.model, chunk);
  }
  link_.Zero(changed_.get(), fetched_.size() * sizeof(Counter));
  return link_.Finish();
}

bool MarkCopy::PinOne() {
  return std::ranges::any_of(
      spaces_, [](Space& space) { return space.own.PinOne() || space.published.PinOne(); });
}

void MarkCopy::RetirePins() {
  for (Space& space : spaces_) {
    space.own.RetireAll();
    space.published.RetireAll();
  }
}

void MarkCopy::Evict() {
  spaces_.clear();
  bitmaps_.Free();
  changed_.Free();
}

}  // namespace gcoffload::cuda
