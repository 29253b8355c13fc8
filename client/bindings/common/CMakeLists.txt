# What every binding for an unmodified runtime needs, whatever its collector.
gcoffload_library(gcoffload_binding
  SOURCES blocked_call.cc core_dumps.cc heap_file.cc held_threads.cc huge_pages.cc member.cc moves.cc
          policy.cc sandbox.cc settings.cc shared_heap.cc tally.cc this_process.cc
  LINK gcoffload_shm)
# Its user links the client library, or a copy of it.
target_include_directories(gcoffload_binding PUBLIC ${PROJECT_SOURCE_DIR}/client/include)
