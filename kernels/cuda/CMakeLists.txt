# The engine's host logic needs no CUDA: tests run it on an emulated device.
gcoffload_library(gcoffload_cuda
  SOURCES chain.cc device.cc device_census.cc device_job.cc device_search.cc device_tracer.cc
          heap_copy.cc link.cc mark_copy.cc model_copy.cc pinned_range.cc residence.cc
          scheduler.cc space_copy.cc sparse_buffer.cc stagers.cc tuning.cc write_log.cc
  LINK gcoffload_model)

option(GCOFFLOAD_CUDA "Build the CUDA kernels if nvcc is found" ON)
if(GCOFFLOAD_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin)
endif()
if(NOT GCOFFLOAD_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "gcoffload: building without the CUDA engine (no nvcc, or GCOFFLOAD_CUDA is off)")
  gcoffload_library(gcoffload_gpu SOURCES no_gpu.cc LINK gcoffload_shm)
  return()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED GLOBAL)
gcoffload_library(gcoffload_gpu SOURCES gpu.cu LINK gcoffload_cuda CUDA::cudart_static)
set_target_properties(gcoffload_gpu PROPERTIES CUDA_RUNTIME_LIBRARY None)
# A strict build fails if a kernel spills registers. CMake 3.25.1 cannot ask nvcc for C++20 itself.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
target_compile_options(gcoffload_gpu PRIVATE -lineinfo -Xptxas=--warn-on-spills
                       $<$<BOOL:${GCOFFLOAD_WERROR}>:--Werror=all-warnings>)

# For `./run gpu-bundle`.
gcoffload_program(card_limits SOURCES card_limits.cu LINK CUDA::cudart_static)
set_target_properties(card_limits PROPERTIES EXCLUDE_FROM_ALL ON CUDA_RUNTIME_LIBRARY None
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
