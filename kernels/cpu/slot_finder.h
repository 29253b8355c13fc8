// Deals a heap's chunks out to a gang, to be searched for slots. Nothing here calls malloc.
#pragma once

#include "kernels/cpu/gang.h"
#include "kernels/cpu/slot_walk.h"
#include "kernels/cycle/worker_state_set.h"

namespace gcoffload {

class SlotFinder final : private Gang::Task {
 public:
  explicit SlotFinder(Gang& gang) : gang_(gang), walks_(gang.workers()) {}

  // As for a Tracer. Each worker's slots are together, in the order of their objects' chunks.
  Status Find(Job& job, const SlotQuery& query, PageVector<VmAddress>& found);

 private:
  struct Piece {
    uint32_t space;
    uint32_t chunk;
  };

  struct Walk {
    PageVector<VmAddress> found;
    WorkerTiming timing;  // its objects are the slots found
    Clock::duration cpu{};
  };

  void Work(uint32_t worker) override;
  Status TakePieces(Walk& walk, Gang::Turn turn);

  Gang& gang_;
  WorkerStateSet<Walk> walks_;
  const Job* job_ = nullptr;
  SlotQuery query_{};
  Sieve sieve_;
  PageVector<Piece> pieces_;
  // Those not yet taken are the task's one offer. Relaxed: these only deal out and count.
  std::atomic<size_t> next_ = 0;
  std::atomic<uint64_t> listed_ = 0;
  std::mutex outcome_mutex_;
  Status outcome_;
};

}  // namespace gcoffload
