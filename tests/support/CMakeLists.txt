gcoffload_library(test_process SOURCES process.cc)
target_compile_definitions(test_process PRIVATE GCOFFLOAD_BINARY_DIR="${PROJECT_BINARY_DIR}")

gcoffload_library(test_heaps
  SOURCES test_heap.cc collector.cc random_model.cc random_layout.cc random_heap.cc
          bounded_heap.cc
  LINK gcoffload_reference)

gcoffload_library(test_engines SOURCES engine_collector.cc vm_layouts.cc shaped_heaps.cc slot_searches.cc
                  LINK test_heaps gcoffload_cpu)
gcoffload_library(test_client SOURCES client_collector.cc LINK test_engines test_process gcoffload)
gcoffload_library(test_small_vm SOURCES small_vm.cc LINK gcoffload_shm gcoffload)
gcoffload_library(test_wire SOURCES wire_tenant.cc LINK test_process gcoffload_shm gcoffload_proto)
