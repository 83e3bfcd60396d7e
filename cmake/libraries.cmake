# Finds other people's libraries.

function(brazen_require found header)
  if(NOT found)
    message(FATAL_ERROR "${header} or its library is missing; `tools/install.sh build`, in "
                        "brazen's source, installs all that the build needs")
  endif()
endfunction()

# Archives come first, so that binaries also start where a library is missing or has another name.
function(brazen_link_library target header)
  list(GET ARGN 0 name)
  set(CMAKE_FIND_LIBRARY_SUFFIXES ${CMAKE_STATIC_LIBRARY_SUFFIX} ${CMAKE_FIND_LIBRARY_SUFFIXES})
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY NAMES ${ARGN})
  brazen_require("${${name}_INCLUDE_DIR}" ${header})
  brazen_require("${${name}_LIBRARY}" ${header})
  target_include_directories(${target} SYSTEM PRIVATE ${${name}_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE ${${name}_LIBRARY})
endfunction()

find_path(XXHASH_INCLUDE_DIR xxhash.h)
brazen_require("${XXHASH_INCLUDE_DIR}" xxhash.h)
