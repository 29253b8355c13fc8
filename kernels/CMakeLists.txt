gcoffload_library(gcoffload_model
  SOURCES cycle/cycle.cc cycle/ephemerons.cc cycle/ledger.cc cycle/rescanner.cc
          cycle/slow_objects.cc cycle/timings.cc model/marked_objects.cc model/model.cc
          model/shapes.cc model/space_tables.cc model/type_tables.cc model/validate.cc
  LINK gcoffload_shm)

add_subdirectory(cpu)
add_subdirectory(reference)
if(GCOFFLOAD_PROGRAMS)
  add_subdirectory(cuda)
  add_subdirectory(routing)
endif()
