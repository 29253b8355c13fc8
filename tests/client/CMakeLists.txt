add_subdirectory(lib)
add_subdirectory(bindings/common)
add_subdirectory(bindings/libgc)
add_subdirectory(bindings/hotspot)
