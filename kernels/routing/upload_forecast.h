// How much of one tenant's heap a cycle would upload if the heap were resident.
//
// Having the kernel track writes costs a VM a fault for each page, so it is asked to only while its
// cycles go to a GPU. Until its answers come, it names all of its heap, and this has to guess.
#pragma once

#include "kernels/model/model.h"

namespace gcoffload::routing {

class UploadForecast {
 public:
  // After `forget_cycles` away from the GPU, it guesses again.
  UploadForecast(bool starts_on_gpu, uint32_t forget_cycles)
      : forget_cycles_(forget_cycles), cycles_off_gpu_(starts_on_gpu ? 0 : kCyclesOfPatience) {}

  bool wants_writes() const { return cycles_off_gpu_ < kCyclesOfPatience; }
  void NoteWrites(std::span<const AddressRange> writes);
  // Returns the bytes.
  uint64_t BeginCycle(const Model& model);
  void EndCycle(bool for_gpu) { cycles_off_gpu_ = for_gpu ? 0 : cycles_off_gpu_ + 1; }

 private:
  // Starting again costs a whole upload, so a cycle or two on the CPU do not stop the tracking.
  static constexpr uint64_t kCyclesOfPatience = 3;
  // Hopeful, so that the GPU is tried.
  static constexpr double kGuessedShare = 0.05;

  const uint32_t forget_cycles_;
  uint64_t cycles_off_gpu_;
  uint64_t cycles_asked_ = 0;  // in a row
  uint64_t written_bytes_ = 0;
  double written_share_ = kGuessedShare;
};

}  // namespace gcoffload::routing
