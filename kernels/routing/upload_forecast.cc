#include "kernels/routing/upload_forecast.h"

#include <algorithm>
#include <utility>

namespace gcoffload::routing {
namespace {

// A VM learns in one cycle that it is to track writes, and begins to in the next.
constexpr uint64_t kCyclesUntilTracked = 2;

}  // namespace

void UploadForecast::NoteWrites(std::span<const AddressRange> writes) {
  for (const AddressRange& range : writes) {
    written_bytes_ = std::min(written_bytes_ + std::min(range.size, format::kAddressLimit),
                              format::kAddressLimit);
  }
}

uint64_t UploadForecast::BeginCycle(const Model& model) {
  uint64_t tracked = 0;
  uint64_t untracked = 0;
  for (const SpaceImage& image : model.spaces()) {
    ((image.space.flags & format::kTracksWrites) != 0 ? tracked : untracked) +=
        CommittedBytes(image);
  }
  uint64_t written = std::min(std::exchange(written_bytes_, 0), tracked);
  if (cycles_asked_ >= kCyclesUntilTracked) {
    written_share_ = static_cast<double>(written) / static_cast<double>(std::max(tracked, 1UL));
  } else {
    if (cycles_off_gpu_ >= forget_cycles_) written_share_ = kGuessedShare;
    written =
        std::min(written, static_cast<uint64_t>(written_share_ * static_cast<double>(tracked)));
  }
  cycles_asked_ = wants_writes() ? cycles_asked_ + 1 : 0;
  return untracked + written;
}

}  // namespace gcoffload::routing
