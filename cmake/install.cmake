# What goes into a Python package, which scikit-build-core asks for, or else under a prefix.
include(GNUInstallDirs)
get_target_property(plugins brazen_plugins MANUALLY_ADDED_DEPENDENCIES)
list(FILTER plugins EXCLUDE REGEX NOTFOUND)

# Those of the libraries whose code is in ours. Each row has the package on Debian, then elsewhere.
function(brazen_install_licences folder)
  foreach(packages "libjpeg-dev;libjpeg-turbo" "libjson-c-dev;json-c" "libpng-dev;libpng"
                   "libutf8proc-dev;utf8proc" "libxxhash-dev;xxhash" "zlib1g-dev;zlib")
    list(GET packages 1 name)
    find_file(${name}_LICENCE NAMES copyright LICENSE LICENSE.md COPYING NO_DEFAULT_PATH
              PATHS ${PROJECT_SOURCE_DIR}/.deps/usr/share/doc /usr/share/doc /usr/share/licenses
              PATH_SUFFIXES ${packages})
    if(${name}_LICENCE)
      file(REAL_PATH ${${name}_LICENCE} licence)
      install(FILES ${licence} DESTINATION ${folder} RENAME ${name}.txt)
    endif()
  endforeach()
endfunction()

if(SKBUILD)
  install(TARGETS brazen_shared brazen_command ${plugins} DESTINATION brazen)
  brazen_install_licences(${SKBUILD_METADATA_DIR}/licenses)
  return()
endif()

# A wheel can hold no links, so only this library has a version in its name. Releases only add to
# the API, so the number that programs ask the loader for stays.
set_target_properties(brazen_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                               EXPORT_NAME brazen)
include(cmake/archive.cmake)
set_target_properties(brazen_archive PROPERTIES EXPORT_NAME static)

# The command finds the module for MPI among the libraries. To change that path later, CMake would
# pad it with colons, which make the loader search the working folder.
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(brazen_command PROPERTIES INSTALL_RPATH $ORIGIN/${libraries}
                                                BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS brazen_shared brazen_archive EXPORT brazen
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS brazen_command ${plugins} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(PROGRAMS ${PROJECT_BINARY_DIR}/trtexec TYPE BIN)
install(FILES include/brazen.h TYPE INCLUDE)
brazen_install_licences(${CMAKE_INSTALL_DOCDIR}/licenses)

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/brazen)
install(EXPORT brazen NAMESPACE brazen:: FILE brazen-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(package/brazen-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/brazen-config-version.cmake
        DESTINATION ${package_folder})

# Its paths start from its own place, as `cmake --install --prefix` may move the whole.
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN archive_needs " " archive_needs)
configure_file(cmake/brazen.pc.in package/brazen.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/brazen.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
