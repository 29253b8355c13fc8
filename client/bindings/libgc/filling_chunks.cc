#include "client/bindings/libgc/filling_chunks.h"

namespace gcoffload::libgc {
namespace {

using format::kChunkSize;

constexpr uintptr_t kSampleSpacing = kChunkSize / 16;

// 0 where no block is in use.
size_t ObjectSizeAt(const Libgc& libgc, uintptr_t address) {
  size_t size = 0;
  if (const uintptr_t object = libgc.BaseOf(address)) {
    libgc.kind_and_size(reinterpret_cast<void*>(object), &size);
  }
  return size;
}

// libgc hands out a free run from its start. A large object may stay untouched, so one in the chunk
// rules it out, and the small ones before it bound what a wrong guess can waste.
bool IsFilling(const Libgc& libgc, uintptr_t chunk) {
  for (uintptr_t at = chunk; at > chunk - kChunkSize / 2; at -= kSampleSpacing) {
    const size_t size = ObjectSizeAt(libgc, at);
    if (size == 0 || size > kBlockSize / 2) return false;
  }
  for (uintptr_t at = chunk + kSampleSpacing; at < chunk + kChunkSize; at += kSampleSpacing) {
    if (ObjectSizeAt(libgc, at) > kBlockSize / 2) return false;
  }
  return true;
}

}  // namespace

bool MakeFillingChunkHuge(const Libgc& libgc, Arena& arena) {
  const Arena::Lock lock(arena);
  const AddressRange used = arena.addresses();
  for (size_t chunk = 1; arena.shared() && chunk < used.size / kChunkSize; ++chunk) {
    if (arena.IsHuge(chunk) || !IsFilling(libgc, Raw(used.begin) + chunk * kChunkSize)) continue;
    arena.MakeHuge(chunk);
    return true;
  }
  return false;
}

}  // namespace gcoffload::libgc
