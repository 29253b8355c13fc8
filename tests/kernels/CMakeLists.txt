gcoffload_test(engines_test
  SOURCES conformance_test.cc cuda_kernels_test.cc cuda_scheduling_test.cc cuda_transfers_test.cc
          gpu_fixture.cc routing_test.cc timings_test.cc
  LINK test_engines test_process test_simt gcoffload_routing gcoffload_gpu LABEL engines)

if(TARGET card_limits)  # so there is an nvcc
  gcoffload_test(gpu_sass_test SOURCES gpu_sass_test.cc LINK test_process NEEDS gcoffload_gpu LABEL simt)
  target_compile_definitions(gpu_sass_test PRIVATE GCOFFLOAD_NVCC="${CMAKE_CUDA_COMPILER}"
                                                   GCOFFLOAD_KERNELS="$<TARGET_FILE:gcoffload_gpu>")
endif()

add_subdirectory(gpu_host)

gcoffload_test(gpu_runtimes_test SOURCES gpu_runtimes_test.cc LINK test_live_runtime gcoffload
               NEEDS gcoffloadd_emulated gcoffload_cli LABEL runtimes)
target_compile_definitions(gpu_runtimes_test PRIVATE GCOFFLOAD_JAVA="${GCOFFLOAD_JAVA}")
