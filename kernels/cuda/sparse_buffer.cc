#include "kernels/cuda/sparse_buffer.h"

namespace gcoffload::cuda {

using format::kChunkSize;

Status SparseBuffer::Cover(uint64_t size) {
  for (Chunk& chunk : chunks_) chunk.wanted = false;
  next_spare_ = 0;
  size = RoundUp(std::max(size, kChunkSize), kChunkSize);
  if (size <= size_) return {};
  Free();
  GCO_RETURN_IF_ERROR(pool_.device.ReserveAddresses(size, addresses_));
  size_ = size;
  return {};
}

void SparseBuffer::Want(Bounds bytes) {
  const uint64_t end = DivideRoundingUp(bytes.end, kChunkSize);
  if (end > chunks_.size()) chunks_.resize(end);
  for (uint64_t chunk = bytes.begin / kChunkSize; chunk < end; ++chunk)
    chunks_[chunk].wanted = true;
}

Status SparseBuffer::Charge() {
  const auto is_new = [](const Chunk& chunk) { return chunk.wanted && !chunk.charged; };
  const uint64_t bytes = std::ranges::count_if(chunks_, is_new) * kChunkSize;
  while (bytes > pool_.budget - pool_.used && DropSpare()) continue;
  GCO_RETURN_IF_ERROR(pool_.Charge(bytes, [] { return Status(); }));
  for (Chunk& chunk : chunks_) chunk.charged |= chunk.wanted;
  return {};
}

Status SparseBuffer::Back(uint64_t chunk) {
  if (chunks_[chunk].backed) return {};
  std::byte* const memory = addresses_ + chunk * kChunkSize;
  GCO_RETURN_IF_ERROR(pool_.Charge(0, [&] { return pool_.device.BackChunk(memory); }));
  chunks_[chunk].backed = true;
  GCO_RETURN_IF_ERROR(pool_.device.Zero(memory, kChunkSize));
  pool_.device.Poison(memory, kChunkSize);
  return {};
}

bool SparseBuffer::DropSpare() {
  for (; next_spare_ < chunks_.size(); ++next_spare_) {
    Chunk& chunk = chunks_[next_spare_];
    if (chunk.wanted || !chunk.charged) continue;
    if (chunk.backed) pool_.device.DropChunk(addresses_ + next_spare_ * kChunkSize);
    pool_.used -= kChunkSize;
    chunk = {};
    return true;
  }
  return false;
}

void SparseBuffer::Free() {
  for (Chunk& chunk : chunks_) chunk.wanted = false;
  for (next_spare_ = 0; DropSpare();) continue;
  chunks_.clear();
  if (size_ != 0) pool_.device.FreeAddresses(addresses_, std::exchange(size_, 0));
  addresses_ = nullptr;
}

}  // namespace gcoffload::cuda
