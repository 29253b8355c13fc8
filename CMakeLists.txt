cmake_minimum_required(VERSION 3.25)
project(gcoffload VERSION 0.2.0 LANGUAGES C CXX
        DESCRIPTION "Marks the heaps of garbage-collected programs in a daemon")

option(GCOFFLOAD_PROGRAMS "Build the daemon and the command line, not just the client library"
       ${PROJECT_IS_TOP_LEVEL})
option(GCOFFLOAD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(GCOFFLOAD_WERROR "Treat warnings as errors" OFF)
set(GCOFFLOAD_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

include(GNUInstallDirs)
include(cmake/Targets.cmake)

add_subdirectory(proto)
add_subdirectory(shm)
add_subdirectory(kernels)
add_subdirectory(client)
if(GCOFFLOAD_PROGRAMS)
  add_subdirectory(daemon)
endif()
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Install.cmake)
endif()
if(GCOFFLOAD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
