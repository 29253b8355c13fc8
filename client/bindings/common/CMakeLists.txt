# What every binding for an unmodified runtime needs, whatever its collector.
gcoffload_library(gcoffload_binding
  SOURCES back_off.cc process_limits.cc settings.cc tally.cc
  LINK gcoffload gcoffload_shm)
