#include "tests/simt/cuda_names.h"
#include "tests/simt/kernels.h"
// After CUDA's names.
#include "kernels/cuda/census_kernel.cuh"
#include "kernels/cuda/fast_kernel.cuh"
#include "kernels/cuda/general_kernel.cuh"
#include "kernels/cuda/move_kernel.cuh"
#include "kernels/cuda/slot_kernel.cuh"
#include "kernels/cuda/steer_kernel.cuh"

// Each is flattened, or the linker could pick copies of the model's functions that have no hooks.
namespace gcoffload::simt {

size_t MarkingSharedBytes(cuda::MarkKernel kernel) {
  return kernel == cuda::kFastKernel ? sizeof(cuda::FastBlockMemory)
                                     : sizeof(cuda::GeneralBlockMemory);
}

[[gnu::flatten]] void MarkingKernel(cuda::MarkKernel kernel, const cuda::Schedule* schedule,
                                    std::byte* shared) {
  if (kernel == cuda::kFastKernel) {
    cuda::FastBlock(*schedule, *reinterpret_cast<cuda::FastBlockMemory*>(shared));
  } else {
    cuda::GeneralBlock(*schedule, *reinterpret_cast<cuda::GeneralBlockMemory*>(shared));
  }
}

size_t SteeringSharedBytes() { return sizeof(cuda::SteeringMemory); }

[[gnu::flatten]] void SteerKernel(cuda::Steering steering, std::byte* shared) {
  cuda::SteerBlock(steering, *reinterpret_cast<cuda::SteeringMemory*>(shared));
}
[[gnu::flatten]] void CensusKernel(cuda::CensusPass pass) { cuda::CensusBlock(pass); }
[[gnu::flatten]] void SlotKernel(cuda::SlotPass pass) { cuda::SlotBlock(pass); }
[[gnu::flatten]] void MoveKernel(cuda::Moves moves) { cuda::MoveBlock(moves); }

}  // namespace gcoffload::simt
