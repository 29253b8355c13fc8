// The Device that is a real GPU.
#include <cuda_runtime.h>

#include <cuda/ptx>

#include "kernels/cuda/device.h"
#include "kernels/cuda/sparse_memory.cuh"

namespace gcoffload::cuda {

__device__ inline uint32_t MultiprocessorId() { return ::cuda::ptx::get_sreg_smid(); }
__device__ inline uint64_t DeviceNanoseconds() { return ::cuda::ptx::get_sreg_globaltimer(); }

}  // namespace gcoffload::cuda

#include "kernels/cuda/census_kernel.cuh"
#include "kernels/cuda/fast_kernel.cuh"
#include "kernels/cuda/general_kernel.cuh"
#include "kernels/cuda/move_kernel.cuh"
#include "kernels/cuda/slot_kernel.cuh"
#include "kernels/cuda/steer_kernel.cuh"

namespace gcoffload::cuda {

__global__ void __launch_bounds__(kBlockThreads, kFastBlocksPerMultiprocessor)
    FastKernel(const Schedule* schedule) {
  __shared__ FastBlockMemory memory;
  FastBlock(*schedule, memory);
}

__global__ void __launch_bounds__(kBlockThreads, kGeneralBlocksPerMultiprocessor)
    GeneralKernel(const Schedule* schedule) {
  __shared__ GeneralBlockMemory memory;
  GeneralBlock(*schedule, memory);
}

__global__ void SteerKernel(const __grid_constant__ Steering steering) {
  __shared__ SteeringMemory memory;
  SteerBlock(steering, memory);
}

__global__ void CensusKernel(const __grid_constant__ CensusPass pass) { CensusBlock(pass); }

__global__ void SlotKernel(const __grid_constant__ SlotPass pass) { SlotBlock(pass); }

__global__ void MoveKernel(Moves moves) { MoveBlock(moves); }

namespace {

Status Check(cudaError_t error, const char* what, Code code = Code::kInternal) {
  if (error == cudaSuccess) return {};
  cudaGetLastError();  // or the next launch would report it again
  return {error == cudaErrorMemoryAllocation ? Code::kResourceExhausted : code, "%s: %s (%d)", what,
          cudaGetErrorString(error), static_cast<int>(error)};
}

class Gpu final : public Device {
 public:
  explicit Gpu(uint32_t number) : info_{.number = number} {}
  ~Gpu() override {
    for (cudaStream_t stream : streams_) {
      if (stream != nullptr) cudaStreamDestroy(stream);
    }
  }

  Status Open() {
    GCO_RETURN_IF_ERROR(Check(Select(), "cannot be used"));
    // By default a wait spins, which would use up the core that the GPU is there to save.
    GCO_RETURN_IF_ERROR(
        Check(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync), "cannot sleep in its waits"));
    GCO_RETURN_IF_ERROR(sparse_.Open(number()));
    cudaDeviceProp properties{};
    GCO_RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, number()), "cannot be queried"));
    info_.name = properties.name;
    info_.memory_bytes = properties.totalGlobalMem;
    info_.multiprocessors = static_cast<uint32_t>(properties.multiProcessorCount);
    registering_locks_pages_ = properties.pageableMemoryAccessUsesHostPageTables == 0;
    GCO_RETURN_IF_ERROR(Load(GeneralKernel, info_.resident_blocks[kGeneralKernel]));
    GCO_RETURN_IF_ERROR(Load(FastKernel, info_.resident_blocks[kFastKernel]));
    // Kernels are loaded at their first use, which must not be inside a pause.
    uint32_t unused = 0;
    GCO_RETURN_IF_ERROR(Load(SteerKernel, unused));
    GCO_RETURN_IF_ERROR(Load(CensusKernel, unused));
    GCO_RETURN_IF_ERROR(Load(SlotKernel, unused));
    GCO_RETURN_IF_ERROR(Load(MoveKernel, unused));

    // Transfers go first, so that their few blocks find room between two rounds of marking.
    int lowest = 0;
    int highest = 0;
    GCO_RETURN_IF_ERROR(
        Check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cannot be queried"));
    GCO_RETURN_IF_ERROR(CreateStream(Stream::kCompute, lowest));
    return CreateStream(Stream::kTransfer, highest);
  }

  const DeviceInfo& info() const override { return info_; }

  Status Allocate(uint64_t size, std::byte*& memory) override {
    Select();
    return Check(cudaMalloc(&memory, size), "cannot allocate device memory");
  }
  void Free(std::byte* memory) override {
    Select();
    cudaDeviceSynchronize();
    static_cast<void>(Check(cudaFree(memory), "cudaFree"));
  }

  Status ReserveAddresses(uint64_t size, std::byte*& addresses) override {
    Select();
    return sparse_.Reserve(size, addresses);
  }
  void FreeAddresses(std::byte* addresses, uint64_t size) override {
    Select();
    sparse_.Free(addresses, size);
  }
  Status BackChunk(std::byte* chunk) override {
    Select();
    return sparse_.Back(chunk);
  }
  void DropChunk(std::byte* chunk) override {
    Select();
    cudaDeviceSynchronize();
    sparse_.Drop(chunk);
  }

  // A sticky error that shows here first is taken for a refusal, and shows again at the next copy.
  Status Register(const std::byte* host, uint64_t size, HostMemory kind,
                  std::byte*& mapped) override {
    // There, a tenant that shrank its segment would fault the device for everybody.
    if (kind != HostMemory::kOwn && !registering_locks_pages_) {
      return {Code::kUnimplemented, "this GPU uses the host's page tables, and pins nothing"};
    }
    Select();
    void* const pages = const_cast<std::byte*>(host);
    const unsigned flags = cudaHostRegisterMapped |
                           (kind == HostMemory::kTenantsReadOnly ? cudaHostRegisterReadOnly : 0);
    GCO_RETURN_IF_ERROR(Check(cudaHostRegister(pages, size, flags), "cannot pin host memory",
                              Code::kUnimplemented));
    const Status status = Check(cudaHostGetDevicePointer(&mapped, pages, 0),
                                "cannot map host memory", Code::kUnimplemented);
    if (!status.ok()) Unregister(host);
    return status;
  }
  void Unregister(const std::byte* host) override {
    Select();
    cudaDeviceSynchronize();
    static_cast<void>(
        Check(cudaHostUnregister(const_cast<std::byte*>(host)), "cudaHostUnregister"));
  }

  Status CopyIn(void* to, const void* host, uint64_t size) override {
    return Check(cudaMemcpyAsync(to, host, size, cudaMemcpyHostToDevice, On(Stream::kTransfer)),
                 "upload");
  }
  Status CopyOut(void* host, const void* from, uint64_t size) override {
    return Check(cudaMemcpyAsync(host, from, size, cudaMemcpyDeviceToHost, On(Stream::kTransfer)),
                 "download");
  }
  Status Zero(void* memory, uint64_t size) override {
    return Check(cudaMemsetAsync(memory, 0, size, On(Stream::kTransfer)), "clearing device memory");
  }
  Status LaunchMoves(const Moves& moves) override {
    MoveKernel<<<moves.blocks, kBlockThreads, 0, On(Stream::kTransfer)>>>(moves);
    return Check(cudaGetLastError(), "launching the move kernel");
  }
  Status LaunchCensus(const CensusPass& pass) override {
    CensusKernel<<<pass.blocks, kBlockThreads, 0, On(Stream::kTransfer)>>>(pass);
    return Check(cudaGetLastError(), "launching the census kernel");
  }
  Status LaunchSearch(const SlotPass& pass) override {
    SlotKernel<<<pass.blocks, kBlockThreads, 0, On(Stream::kTransfer)>>>(pass);
    return Check(cudaGetLastError(), "launching the slot kernel");
  }

  Status LaunchSteering(const Steering& steering) override {
    SteerKernel<<<1, kSteeringThreads, 0, On(Stream::kCompute)>>>(steering);
    return Check(cudaGetLastError(), "launching the steering kernel");
  }
  Status LaunchMarking(MarkKernel kernel, uint32_t blocks, const Schedule* schedule) override {
    const auto function = kernel == kFastKernel ? FastKernel : GeneralKernel;
    function<<<blocks, kBlockThreads, 0, On(Stream::kCompute)>>>(schedule);
    return Check(cudaGetLastError(), "launching a mark kernel");
  }

  // An error is for Synchronize to report.
  bool IsIdle(Stream stream) override {
    const bool idle = cudaStreamQuery(On(stream)) != cudaErrorNotReady;
    cudaGetLastError();
    return idle;
  }
  Status Synchronize(Stream stream) override {
    return Check(cudaStreamSynchronize(On(stream)), "the GPU failed");
  }

 private:
  int number() const { return static_cast<int>(info_.number); }

  // The current device belongs to the calling thread, and several take turns at calling.
  cudaError_t Select() const { return cudaSetDevice(number()); }
  cudaStream_t On(Stream stream) const {
    Select();
    return streams_[static_cast<int>(stream)];
  }

  template <typename Kernel>
  Status Load(Kernel kernel, uint32_t& resident_blocks) const {
    constexpr char kComplaint[] = "cannot run this build's kernels";
    cudaFuncAttributes attributes{};
    GCO_RETURN_IF_ERROR(Check(cudaFuncGetAttributes(&attributes, kernel), kComplaint));
    int blocks = 0;
    GCO_RETURN_IF_ERROR(
        Check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, kBlockThreads, 0),
              kComplaint));
    resident_blocks = info_.multiprocessors * static_cast<uint32_t>(blocks);
    return {};
  }

  Status CreateStream(Stream stream, int priority) {
    return Check(cudaStreamCreateWithPriority(&streams_[static_cast<int>(stream)],
                                              cudaStreamNonBlocking, priority),
                 "cannot create a stream");
  }

  DeviceInfo info_;
  SparseMemory sparse_;
  bool registering_locks_pages_ = false;
  cudaStream_t streams_[2] = {};
};

Status OpenOne(uint32_t number, std::unique_ptr<Device>& device) {
  auto gpu = std::make_unique<Gpu>(number);
  GCO_RETURN_IF_ERROR(gpu->Open());
  device = std::move(gpu);
  return {};
}

}  // namespace

Status OpenGpu(std::span<const uint32_t> numbers, Devices& devices) {
  int count = 0;
  GCO_RETURN_IF_ERROR(Check(cudaGetDeviceCount(&count), "no CUDA device can be used"));
  return OpenEach(numbers, static_cast<uint32_t>(count), OpenOne, devices);
}

}  // namespace gcoffload::cuda
