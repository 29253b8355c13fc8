# For a library that is loaded into other people's programs. With a hidden C++ runtime of its own it
# never calls their operator new, which libgccpp routes into the very collector that it serves.
function(gcoffload_own_runtime target)
  if(NOT GCOFFLOAD_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--gc-sections)
  endif()
endfunction()

add_subdirectory(lib)
gcoffload_own_runtime(gcoffload)
if(GCOFFLOAD_PROGRAMS)
  add_subdirectory(bindings)
  add_subdirectory(examples)
  add_subdirectory(replay)
  add_subdirectory(cli)
endif()
