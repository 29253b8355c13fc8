// Kernels as the emulator runs them: the engine's own, and small ones with a fault planted or not.
#pragma once

#include "kernels/cuda/launch.h"

namespace gcoffload::simt {

size_t MarkingSharedBytes(cuda::MarkKernel kernel);
void MarkingKernel(cuda::MarkKernel kernel, const cuda::Schedule* schedule, std::byte* shared);
size_t SteeringSharedBytes();
void SteerKernel(cuda::Steering steering, std::byte* shared);
void CensusKernel(cuda::CensusPass pass);
void SlotKernel(cuda::SlotPass pass);
void MoveKernel(cuda::Moves moves);

// Each thread of a block writes its number to shared memory and copies its neighbour's to `out`.
void RotateKernel(bool with_barrier, uint32_t threads, std::byte* shared, uint32_t* out);
// Thread t sets bit t % 64 of `marks[t / 64]`, as marking neighbouring objects does.
void SetMarksKernel(bool atomically, cuda::Counter* marks);
void DivergentBallotKernel();
void CopyWordKernel(const uint64_t* from, uint64_t* to);

}  // namespace gcoffload::simt
