// CUDA's virtual memory calls, for Device's chunks. Only the driver has them, and they are looked
// up at run time so that the daemon starts on a host without one.
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime.h>

#include "shm/format.h"
#include "shm/status.h"

namespace gcoffload::cuda {

// The device must be the calling thread's current one.
class SparseMemory {
 public:
  Status Open(int device) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    PFN_cuMemGetAllocationGranularity_v10020 get_granularity = nullptr;
    if (!Find("cuGetErrorString", describe_) || !Find("cuMemAddressReserve", reserve_) ||
        !Find("cuMemAddressFree", free_) || !Find("cuMemCreate", create_) ||
        !Find("cuMemRelease", release_) || !Find("cuMemMap", map_) || !Find("cuMemUnmap", unmap_) ||
        !Find("cuMemSetAccess", set_access_) ||
        !Find("cuMemGetAllocationGranularity", get_granularity)) {
      return {Code::kUnimplemented, "its driver lacks virtual memory management"};
    }
    size_t granularity = 0;
    GCO_RETURN_IF_ERROR(
        Check(get_granularity(&granularity, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
              "has no virtual memory management"));
    if (granularity != 0 && kChunkSize % granularity == 0) return {};
    return {Code::kUnimplemented, "maps memory only in units of %zu bytes", granularity};
  }

  // A tenant chooses the size, so a refusal must cost nobody else.
  Status Reserve(uint64_t size, std::byte*& addresses) const {
    CUdeviceptr first = 0;
    GCO_RETURN_IF_ERROR(Check(reserve_(&first, size, kChunkSize, 0, 0),
                              "cannot reserve device addresses", Code::kResourceExhausted));
    addresses = reinterpret_cast<std::byte*>(first);
    return {};
  }
  void Free(std::byte* addresses, uint64_t size) const { free_(Raw(addresses), size); }

  Status Back(std::byte* chunk) const {
    CUmemGenericAllocationHandle memory = 0;
    GCO_RETURN_IF_ERROR(
        Check(create_(&memory, kChunkSize, &properties_, 0), "cannot allocate device memory"));
    const CUresult mapped = map_(Raw(chunk), kChunkSize, 0, memory, 0);
    release_(memory);  // it lasts as long as its mapping
    GCO_RETURN_IF_ERROR(Check(mapped, "cannot map device memory"));
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUresult opened = set_access_(Raw(chunk), kChunkSize, &access, 1);
    if (opened != CUDA_SUCCESS) Drop(chunk);
    return Check(opened, "cannot map device memory");
  }
  void Drop(std::byte* chunk) const { unmap_(Raw(chunk), kChunkSize); }

 private:
  static constexpr uint64_t kChunkSize = format::kChunkSize;

  static CUdeviceptr Raw(std::byte* address) { return reinterpret_cast<CUdeviceptr>(address); }

  template <typename Function>
  static bool Find(const char* name, Function& function) {
    constexpr unsigned kVersion = 10020;  // that of the types below
    void* found = nullptr;
    cudaGetDriverEntryPointByVersion(name, &found, kVersion, cudaEnableDefault);
    function = reinterpret_cast<Function>(found);
    return found != nullptr;
  }

  Status Check(CUresult result, const char* what, Code code = Code::kInternal) const {
    if (result == CUDA_SUCCESS) return {};
    const char* text = nullptr;
    describe_(result, &text);
    return {result == CUDA_ERROR_OUT_OF_MEMORY ? Code::kResourceExhausted : code, "%s: %s (%d)",
            what, text != nullptr ? text : "unknown error", static_cast<int>(result)};
  }

  CUmemAllocationProp properties_{};
  PFN_cuGetErrorString_v6000 describe_ = nullptr;
  PFN_cuMemAddressReserve_v10020 reserve_ = nullptr;
  PFN_cuMemAddressFree_v10020 free_ = nullptr;
  PFN_cuMemCreate_v10020 create_ = nullptr;
  PFN_cuMemRelease_v10020 release_ = nullptr;
  PFN_cuMemMap_v10020 map_ = nullptr;
  PFN_cuMemUnmap_v10020 unmap_ = nullptr;
  PFN_cuMemSetAccess_v10020 set_access_ = nullptr;
};

}  // namespace gcoffload::cuda
