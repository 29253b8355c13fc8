#include "kernels/cuda/link.h"

#include <bit>
#include <cstring>

namespace gcoffload::cuda {
namespace {

// The host fills one part of the staging buffer, or of the list of moves, while the device works
// on those before it.
constexpr uint64_t kParts = 4;
// Copying less takes about as long as waking a thread for it.
constexpr uint64_t kLeastShareBytes = 256 << 10;

// Calls visit(offset in the group, bytes) for each run of units.
template <typename Visit>
void ForEachRun(uint64_t units, Visit visit) {
  for (; units != 0; units &= units + (units & -units)) {
    const uint64_t first = std::countr_zero(units);
    visit(first * kUnit, std::countr_one(units >> first) * kUnit);
  }
}

uint64_t BytesOf(uint64_t units) { return std::popcount(units) * kUnit; }

}  // namespace

Status Link::Create() {
  GCO_RETURN_IF_ERROR(staging_.Create(uint64_t{tuning_.staging_kib} << 10));
  return moves_.Create(staging_.size() / kUnit * sizeof(Move));
}

// Returns the offset of room for `size` bytes, and leaves room to list a move for them.
uint64_t Link::Stage(uint64_t size) {
  MakeRoomForMove();
  if (staged_ + size > staging_.size()) Drain();
  counts_.staged_bytes += size;
  return std::exchange(staged_, RoundUp(staged_ + size, kUnit));
}

void Link::Send(void* to, const void* from, uint64_t size) {
  for (uint64_t done = 0, part = 0; done < size && status_.ok(); done += part) {
    part = std::min(size - done, staging_.size() / kParts);
    std::byte* const staged = staging_.host() + Stage(part);
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, part);
    SendPinned(static_cast<std::byte*>(to) + done, staged, part);
  }
}

void Link::SendPinned(std::byte* to, const std::byte* from, uint64_t size) {
  if (status_.ok()) status_ = device_.CopyIn(to, from, size);
  counts_.sent_bytes += size;
  slice_bytes_ += size;
}

void Link::Fetch(void* to, const void* from, uint64_t size) {
  for (uint64_t done = 0, part = 0; done < size && status_.ok(); done += part) {
    part = std::min(size - done, staging_.size() / kParts);
    const uint64_t at = Stage(part);
    if (!status_.ok()) return;
    status_ =
        device_.CopyOut(staging_.host() + at, static_cast<const std::byte*>(from) + done, part);
    deliveries_.push_back({static_cast<std::byte*>(to) + done, at, part});
    counts_.fetched_bytes += part;
  }
}

void Link::Zero(void* memory, uint64_t size) {
  LaunchMoves();
  if (status_.ok() && size != 0) status_ = device_.Zero(memory, size);
}

void Link::LaunchCensus(const CensusPass& pass) {
  LaunchMoves();
  if (status_.ok()) status_ = device_.LaunchCensus(pass);
}

void Link::LaunchSearch(const SlotPass& pass) {
  LaunchMoves();
  if (status_.ok()) status_ = device_.LaunchSearch(pass);
}

void Link::SendUnits(std::byte* to, const std::byte* from, const std::byte* mapped,
                     uint64_t units) {
  counts_.sent_bytes += BytesOf(units);
  if (mapped != nullptr) return AddMove({mapped, to, units});
  const uint64_t at = Stage(BytesOf(units));
  gatherings_.push_back({from, units, at});
  AddMove({staging_.mapped() + at, to, units, Move::Packed::kSource});
}

void Link::FetchUnits(std::byte* to, std::byte* mapped, const std::byte* from, uint64_t units) {
  counts_.fetched_bytes += BytesOf(units);
  if (mapped != nullptr) return AddMove({from, mapped, units});
  uint64_t at = Stage(BytesOf(units));
  AddMove({from, staging_.mapped() + at, units, Move::Packed::kTarget});
  ForEachRun(units, [&](uint64_t offset, uint64_t size) {
    deliveries_.push_back({to + offset, std::exchange(at, at + size), size});
  });
}

void Link::MakeRoomForMove() {
  if (listed_moves_ == moves_.size() / sizeof(Move)) Drain();
}

void Link::AddMove(const Move& move) {
  MakeRoomForMove();
  moves_.host<Move>()[listed_moves_++] = move;
  slice_bytes_ += BytesOf(move.units);
  unlaunched_bytes_ += BytesOf(move.units);
  if (unlaunched_bytes_ >= staging_.size() / kParts) LaunchMoves();
}

void Link::Gather() {
  if (gatherings_.empty()) return;
  const uint64_t bytes = gatherings_.back().staged_at - gatherings_.front().staged_at + kGroup;
  const auto shares =
      static_cast<uint32_t>(std::clamp<uint64_t>(bytes / kLeastShareBytes, 1, stagers_.threads()));
  helpers_time_ += stagers_.Run(shares, [&](uint32_t share) {
    const size_t end = gatherings_.size() * (share + 1) / shares;
    for (size_t i = gatherings_.size() * share / shares; i < end; ++i) {
      const Gathering& gathering = gatherings_[i];
      std::byte* next = staging_.host() + gathering.staged_at;
      ForEachRun(gathering.units, [&](uint64_t offset, uint64_t size) {
        next = std::copy_n(gathering.from + offset, size, next);
      });
    }
  });
  gatherings_.clear();
}

void Link::LaunchMoves() {
  Gather();
  const uint32_t first = std::exchange(launched_moves_, listed_moves_);
  const uint32_t count = listed_moves_ - first;
  unlaunched_bytes_ = 0;
  if (count == 0 || !status_.ok()) return;
  const uint32_t blocks = std::min((count - 1) / kWarpsInBlock + 1, tuning_.move_blocks);
  status_ = device_.LaunchMoves({moves_.mapped<Move>() + first, count, blocks});
}

void Link::Drain() {
  LaunchMoves();
  // Even after an error, or what was queued before it could outlive the memory that it uses.
  const Status synchronized = device_.Synchronize(Stream::kTransfer);
  if (status_.ok()) status_ = synchronized;
  for (const Delivery& delivery : deliveries_) {
    if (status_.ok()) std::memcpy(delivery.to, staging_.host() + delivery.staged_at, delivery.size);
  }
  deliveries_.clear();
  staged_ = 0;
  listed_moves_ = launched_moves_ = 0;
}

bool Link::slice_is_full() const {
  return slice_bytes_ >= uint64_t{tuning_.slice_kib} << 10 || staged_ + kGroup > staging_.size();
}

// Whatever the cause of an error, what the device holds can no longer be trusted.
Status Link::Finish() {
  Drain();
  slice_bytes_ = 0;
  return status_.ok() ? Status() : Status(Code::kInternal, "%s", status_.message());
}

}  // namespace gcoffload::cuda
