// The one way that bytes cross between host and device, all on the transfer stream.
//
// The device only ever touches pinned memory. Long runs of it go by the copy engines, and scattered
// units by the move kernel, since a copy for each card would cost more than its bytes. Anything
// else passes through the link's own staging buffer.
//
// The first error ends all transfers, and Finish reports it.
#pragma once

#include "kernels/cuda/device_memory.h"
#include "kernels/cuda/stagers.h"

namespace gcoffload::cuda {

class Link {
 public:
  Link(Device& device, const Tuning& tuning) : device_(device), tuning_(tuning) {}
  Status Create();

  // The bytes are read before this returns.
  void Send(void* to, const void* from, uint64_t size);
  // The bytes are there after Finish.
  void Fetch(void* to, const void* from, uint64_t size);
  void Zero(void* memory, uint64_t size);

  // Some units of a group. `mapped` is where kernels find the host's group, or null. The host's
  // memory must last until Finish.
  void SendUnits(std::byte* to, const std::byte* from, const std::byte* mapped, uint64_t units);
  void FetchUnits(std::byte* to, std::byte* mapped, const std::byte* from, uint64_t units);
  // Memory of one registration, which stays pinned until Finish.
  void SendPinned(std::byte* to, const std::byte* from, uint64_t size);

  void LaunchCensus(const CensusPass& pass);
  void LaunchSearch(const SlotPass& pass);

  // Whether enough is under way to let others have a turn.
  bool slice_is_full() const;
  // Waits for all of the above.
  Status Finish();

  MarkCounts TakeCounts() { return std::exchange(counts_, {}); }
  // The CPU time of the threads that have helped callers to stage.
  Clock::duration helpers_time() const { return helpers_time_; }

 private:
  // Units for the host to copy into the staging buffer before their move is launched.
  struct Gathering {
    const std::byte* from;
    uint64_t units;
    uint64_t staged_at;
  };

  // Bytes for the host to copy out of the staging buffer once they are there.
  struct Delivery {
    std::byte* to;
    uint64_t staged_at;
    uint64_t size;
  };

  uint64_t Stage(uint64_t size);
  void AddMove(const Move& move);
  void MakeRoomForMove();
  void Gather();
  void LaunchMoves();
  void Drain();

  Device& device_;
  const Tuning& tuning_;
  Status status_;
  MappedBuffer staging_{device_};
  uint64_t staged_ = 0;
  Stagers stagers_{tuning_.staging_threads};
  Clock::duration helpers_time_{};
  std::vector<Gathering> gatherings_;
  std::vector<Delivery> deliveries_;
  MappedBuffer moves_{device_};
  uint32_t listed_moves_ = 0;
  uint32_t launched_moves_ = 0;
  uint64_t unlaunched_bytes_ = 0;
  uint64_t slice_bytes_ = 0;
  MarkCounts counts_;
};

}  // namespace gcoffload::cuda
