# A relocatable tree: everything finds everything else by relative paths.
include(CMakePackageConfigHelpers)

install(TARGETS gcoffload EXPORT gcoffload LIBRARY COMPONENT library NAMELINK_COMPONENT development)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gcoffload)
install(EXPORT gcoffload NAMESPACE gcoffload:: FILE gcoffloadConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(gcoffloadConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gcoffloadConfigVersion.cmake DESTINATION ${package_dir})
file(RELATIVE_PATH PREFIX_FROM_PKGCONFIG /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
configure_file(cmake/gcoffload.pc.in gcoffload.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gcoffload.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(DIRECTORY client/include/ proto/gcoffload TYPE INCLUDE)
if(NOT GCOFFLOAD_PROGRAMS)
  return()
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)
set(modules gcoffload_admin gcoffload_hotspot gcoffload_java_launcher gcoffload_libgc)
# In the build tree too, where CMake would pad the path with empty entries: the loader takes those
# for the working directory.
set_target_properties(gcoffload_libgc PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
set_target_properties(gcoffload_cli PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR};$ORIGIN/../lib")
install(TARGETS gcoffloadd gcoffload_cli ${modules} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
# The Java agent contains these libraries, whose licences ask for their notices.
foreach(library libnghttp2 libprotobuf-c)
  file(REAL_PATH /usr/share/doc/${library}-dev/copyright notice)
  install(FILES ${notice} TYPE DOC RENAME copyright.${library} OPTIONAL)
endforeach()

# The units are for the packages, whose prefix is /usr.
install(FILES deploy/systemd/gcoffloadd.service deploy/systemd/gcoffload-nvidia.service
        DESTINATION lib/systemd/system)
install(PROGRAMS deploy/systemd/create-nvidia-nodes DESTINATION libexec/gcoffload)
install(FILES deploy/systemd/gcoffload.sysusers DESTINATION lib/sysusers.d RENAME gcoffload.conf)
install(FILES deploy/gcoffloadd.conf TYPE DOC)
install(FILES deploy/gcoffloadd.conf DESTINATION /etc/gcoffload
        COMPONENT configuration EXCLUDE_FROM_ALL)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs deploy/prometheus deploy/kubernetes TYPE DOC)

# Man pages are made from --help, so they cannot fall behind it.
find_program(GCOFFLOAD_HELP2MAN help2man REQUIRED)
add_custom_command(OUTPUT man/stamp
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/man-pages.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} man
  DEPENDS gcoffloadd gcoffload_cli scripts/man-pages.sh)
add_custom_target(man_pages ALL DEPENDS man/stamp)
install(DIRECTORY ${PROJECT_BINARY_DIR}/man/man1 ${PROJECT_BINARY_DIR}/man/man8 TYPE MAN)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The gcoffload developers")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/dist)
set(CPACK_COMPONENTS_ALL library development programs configuration)
set(CPACK_COMPONENT_PROGRAMS_GROUP programs)
set(CPACK_COMPONENT_CONFIGURATION_GROUP programs)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(debian ${PROJECT_SOURCE_DIR}/deploy/debian)
set(same_library "libgcoffload0 (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libgcoffload0)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The client library that a VM links.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libgcoffload-dev)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "Headers, .proto files and build settings.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS ${same_library})
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME gcoffload)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The daemon, its service and the command line.")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_DEPENDS
    "${same_library}, systemd | systemd-standalone-sysusers, init-system-helpers")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA
    ${debian}/conffiles ${debian}/postinst ${debian}/prerm ${debian}/postrm)
include(CPack)
