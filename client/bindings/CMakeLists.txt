add_subdirectory(common)
add_subdirectory(hotspot)
add_subdirectory(libgc)
