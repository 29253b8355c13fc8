// Every number that decides how fast the GPU marks, and none that decides what it marks. They are
// reasoned from published rates, not measured: `./run gpu-bundle` sweeps them through --gpu-tuning.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "shm/status.h"

namespace gcoffload::cuda {

// These size registers and shared memory, so they are fixed when the kernels are compiled.
inline constexpr uint32_t kLanes = 32;
inline constexpr uint32_t kWarpsInBlock = 4;
inline constexpr uint32_t kBlockThreads = kLanes * kWarpsInBlock;
inline constexpr uint32_t kFastBlocksPerMultiprocessor = 5;  // 96 registers for each lane
inline constexpr uint32_t kGeneralBlocksPerMultiprocessor = 3;
inline constexpr uint32_t kWarpStackEntries = 256;  // a power of two
inline constexpr uint32_t kWarpRanges = 48;         // the general kernel's second stack
inline constexpr uint32_t kSlotsInStep = 4;         // for each lane
inline constexpr uint32_t kMostPieces = 128;        // that the general kernel cuts a range into
inline constexpr uint32_t kUnitsInFlight = 4;       // for each warp of the move kernel
inline constexpr uint32_t kRecentTargets = 4096;    // remembered, to drop repeated items

// Name, default, least, most.
#define GCO_FOR_EACH_KNOB(KNOB)                                                  \
  /* 0 leaves everything to the general kernel */                                \
  KNOB(fast_kernel, 1, 0, 1)                                                     \
  /* The fast kernel reads a mark before it tries an atomic on it */             \
  KNOB(test_first, 1, 0, 1)                                                      \
  /* Blocks in a launch, of those that the device can run at once */             \
  KNOB(occupancy_percent, 100, 1, 100)                                           \
  /* A warp's steps in a round, while there is too little work for every lane */ \
  KNOB(short_steps, 8, 2, 4096)                                                  \
  /* The same, once there is enough */                                           \
  KNOB(long_steps, 32, 2, 4096)                                                  \
  /* Rounds that the host queues at once */                                      \
  KNOB(chain_rounds, 8, 1, 256)                                                  \
  /* Steps after which a chain stops early, so that others can join */           \
  KNOB(chain_steps, 128, 1, 1 << 16)                                             \
  /* Longer arrays are cut up for other warps */                                 \
  KNOB(piece_slots, 512, 32, 1 << 15)                                            \
  /* A tenant gets at most one block for this much heap */                       \
  KNOB(heap_kib_per_block, 128, 1, 1 << 20)                                      \
  /* The queues get an entry for this much heap */                               \
  KNOB(heap_bytes_per_entry, 64, 4, 1 << 20)                                     \
  /* Weak, deferred or census items after which the host fetches them */         \
  KNOB(items_in_fetch, 1 << 18, 16, 1 << 24)                                     \
  /* A frontier with fewer entries is narrow */                                  \
  KNOB(narrow_entries, 128, 0, 1 << 30)                                          \
  /* Narrow rounds in a row that send a closure to the CPU */                    \
  KNOB(narrow_rounds, 8, 1, 1 << 20)                                             \
  /* Entries that a CPU worker must hold to send it to the GPU */                \
  KNOB(wide_entries, 1024, 1, 1 << 30)                                           \
  /* That width's factor at each hand-over */                                    \
  KNOB(wide_growth, 2, 1, 16)                                                    \
  /* 0 stages everything */                                                      \
  KNOB(pin, 1, 0, 1)                                                             \
  /* Seconds without a cycle on the device after which a tenant is unpinned */   \
  KNOB(unpin_after_s, 60, 1, 1 << 20)                                            \
  /* One tenant's turn on the link */                                            \
  KNOB(slice_kib, 32 << 10, 32, 1 << 20)                                         \
  /* The staging buffer */                                                       \
  KNOB(staging_kib, 32 << 10, 64, 1 << 20)                                       \
  /* The threads that fill it */                                                 \
  KNOB(staging_threads, 4, 1, 64)                                                \
  /* Shorter runs of a heap are pulled by a kernel, and longer ones copied */    \
  KNOB(shortest_copy_kib, 512, 32, 4096)                                         \
  /* Blocks of that kernel */                                                    \
  KNOB(move_blocks, 128, 1, 4096)                                                \
  /* For auto: what any trip to the GPU costs */                                 \
  KNOB(guess_fixed_us, 500, 0, 1 << 20)                                          \
  /* For auto: the link's rate, until it is measured */                          \
  KNOB(guess_upload_mb_per_s, 50'000, 1, 1 << 30)                                \
  /* For auto: the GPU's rate, until it is measured */                           \
  KNOB(guess_objects_per_us, 1500, 1, 1 << 20)                                   \
  /* For auto: CPU cycles after which the GPU gets another try */                \
  KNOB(forget_cycles, 32, 1, 1 << 20)                                            \
  /* How reluctant a tenant is to change devices */                              \
  KNOB(move_cost, 4, 0, 1 << 20)

struct Tuning {
#define GCO_KNOB_FIELD(name, initial, least, most) uint32_t name = initial;
  GCO_FOR_EACH_KNOB(GCO_KNOB_FIELD)
#undef GCO_KNOB_FIELD
};

struct Knob {
  std::string_view name;
  uint32_t Tuning::*field;
  uint32_t least;
  uint32_t most;
};

std::span<const Knob> Knobs();

// Applies "name=value,name=value". On failure `tuning` is as it was.
Status ParseTuning(std::string_view text, Tuning& tuning);

}  // namespace gcoffload::cuda
