# Makes the agent, though built on a later glibc, load on 2.28. A test names any symbol that is
# too new: add it below if glibc only moved it, and otherwise to backports.cc.
target_sources(gcoffload_hotspot PRIVATE backports.cc)
target_link_options(gcoffload_hotspot PRIVATE -static-libgcc LINKER:-z,defs)

# glibc 2.34 moved these functions into libc.so.6 under new versions, and still answers to the old
# names. Linking against an empty likeness of each old library makes the agent ask for those.
function(link_as_before_the_move library soversion)
  cmake_parse_arguments(ARG "" "" "GLIBC_2.2.5;GLIBC_2.12" ${ARGN})
  foreach(version GLIBC_2.2.5 GLIBC_2.12)
    foreach(name IN LISTS ARG_${version})
      string(APPEND source "void ${name}(void) {}\n")
    endforeach()
    if(ARG_${version})
      string(APPEND versions "${version} { ${ARG_${version}}; };\n")
    endif()
  endforeach()
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${library})
  file(CONFIGURE OUTPUT ${stem}.c CONTENT "${source}")
  file(CONFIGURE OUTPUT ${stem}.map CONTENT "${versions}")
  add_library(old_${library} SHARED ${stem}.c)
  target_link_options(old_${library} PRIVATE LINKER:--version-script=${stem}.map)
  set_target_properties(old_${library} PROPERTIES OUTPUT_NAME ${library} SOVERSION ${soversion}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} LINK_DEPENDS ${stem}.map)
  target_link_libraries(gcoffload_hotspot PRIVATE
                        -Wl,--push-state,--no-as-needed old_${library} -Wl,--pop-state)
endfunction()

# Each processor has versions of its own.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  link_as_before_the_move(dl 2 GLIBC_2.2.5 dladdr)
  link_as_before_the_move(rt 1 GLIBC_2.2.5 shm_open shm_unlink)
  link_as_before_the_move(pthread 0
    GLIBC_2.2.5 __pthread_key_create pthread_create pthread_detach pthread_mutex_timedlock
                pthread_mutex_trylock pthread_once pthread_sigmask
    GLIBC_2.12 pthread_setname_np)
endif()
