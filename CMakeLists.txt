cmake_minimum_required(VERSION 3.20)
project(brazen VERSION 0.1.0 LANGUAGES C)

option(BRAZEN_WERROR "Treat warnings as errors" OFF)
option(BRAZEN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(BRAZEN_TESTS "Build the C tests and the GPU stand-in" OFF)
option(BRAZEN_GET_HEADERS "Download the headers that the plugins need, if they are missing" ON)
option(BRAZEN_EMULATED "Build only the library's core, and its tests for an emulator" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Integers in models wrap, and nothing reads errno or exception flags after arithmetic.
add_compile_options(-fwrapv -fno-math-errno -fno-trapping-math -Wall -Wextra -Wpedantic -Wvla
                    -Wno-missing-field-initializers $<$<BOOL:${BRAZEN_WERROR}>:-Werror>)
# A parameter may be named after its type, as in `arena *arena`.
add_compile_options($<$<C_COMPILER_ID:GNU>:-Wshadow=local>)
# Without this, a 32-bit system may fail to list a folder or to open a large file.
if(CMAKE_SIZEOF_VOID_P EQUAL 4)
  add_compile_definitions(_FILE_OFFSET_BITS=64)
endif()
if(WIN32)
  include(cmake/windows.cmake)
  set(other_system posix)
  set(system_libraries synchronization)
else()
  set(other_system windows)
  find_package(Threads REQUIRED)
  set(system_libraries Threads::Threads m ${CMAKE_DL_LIBS})
  # The library's handler for `fork` must outlast the unloading of a plugin.
  set(plugin_link_options LINKER:-z,nodelete)
endif()
if(BRAZEN_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# Adds to `target` the table `symbol` of the files that follow; see src/base/embedded.h.
function(brazen_embed target symbol)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -DSYMBOL=${symbol} "-DFILES=${ARGN}" -P
            ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${ARGN} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()

include(cmake/libraries.cmake)

set(sources "")
foreach(folder base model graph ops passes cpu cuda engine)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS src/${folder}/*.c)
  list(APPEND sources ${found})
endforeach()
file(GLOB found CONFIGURE_DEPENDS src/collective/*.c)
list(APPEND sources ${found})
list(FILTER sources EXCLUDE REGEX "/os_${other_system}_[^/]*$")
file(GLOB kernels CONFIGURE_DEPENDS src/cuda/kernels/*)

add_library(brazen_objects OBJECT ${sources})
brazen_embed(brazen_objects cuda_kernel_files ${kernels} ${PROJECT_SOURCE_DIR}/src/base/minifloat.h
             ${PROJECT_SOURCE_DIR}/src/graph/function.h)
target_include_directories(brazen_objects PUBLIC include src PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(brazen_objects PRIVATE BRAZEN_VERSION="${PROJECT_VERSION}")
target_link_libraries(brazen_objects PUBLIC ${system_libraries})
set_source_files_properties(src/base/number_convert.c PROPERTIES COMPILE_OPTIONS -ftree-vectorize)

# The command, the plugins and the tests link this one, and reach all of its symbols.
add_library(brazen_static STATIC)
target_link_libraries(brazen_static PUBLIC brazen_objects)
set_target_properties(brazen_static PROPERTIES OUTPUT_NAME brazen_internal)

add_library(brazen_shared SHARED)
target_link_libraries(brazen_shared PRIVATE brazen_objects)
set_target_properties(brazen_shared PROPERTIES OUTPUT_NAME brazen)

# What follows links other libraries, which a cross compiler does not bring.
if(BRAZEN_EMULATED)
  add_subdirectory(tests)
  return()
endif()

# The quantizer, and all for language models. The plugins call none of it, and so link neither
# json-c nor utf8proc.
file(GLOB llm_sources CONFIGURE_DEPENDS src/json/*.c src/quantize/*.c src/llm/*.c src/jinja/*.c
     src/tokenizer/*.c src/generate/*.c)
add_library(brazen_llm OBJECT ${llm_sources})
target_include_directories(brazen_llm PRIVATE include src)
target_compile_options(brazen_llm PRIVATE -ftree-vectorize)
target_sources(brazen_static PRIVATE $<TARGET_OBJECTS:brazen_llm>)
target_sources(brazen_shared PRIVATE $<TARGET_OBJECTS:brazen_llm>)
foreach(target brazen_llm brazen_static brazen_shared)
  brazen_link_library(${target} json-c/json.h json-c)
  brazen_link_library(${target} utf8proc.h utf8proc)
endforeach()
target_link_options(brazen_shared PRIVATE
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

add_subdirectory(cli)
add_custom_target(brazen_plugins) # those whose headers are found
add_subdirectory(src/collective/module)
add_subdirectory(plugins/vapoursynth)
add_subdirectory(plugins/onnxruntime)
if(BRAZEN_TESTS)
  add_subdirectory(tests)
endif()
if(NOT WIN32) # which tools/windows/package.py packs
  include(cmake/install.cmake)
endif()
