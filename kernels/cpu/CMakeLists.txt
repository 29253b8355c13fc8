gcoffload_library(gcoffload_cpu
  SOURCES avx2_loop.cc avx512_loop.cc burst.cc cpu_quota.cc cpu_tracer.cc crowding.cc
          gang.cc general_marker.cc scalar_loop.cc slot_finder.cc slot_walk.cc waypoints.cc
          windows.cc
  LINK gcoffload_model Threads::Threads)
# The loops are shaped by hand, and more unswitching and unrolling only multiplies them.
target_compile_options(gcoffload_cpu PRIVATE $<$<NOT:${GCOFFLOAD_SANITIZED}>:-O2>)
