# A project of its own, as it compiles all of brazen in another way, and only clang can.
cmake_minimum_required(VERSION 3.20)
project(brazen_fuzz LANGUAGES C)

# C allows no offset from null, not even 0, but every compiler does, and so will the next standard.
set(sanitizers -fsanitize=address,undefined -fno-sanitize=pointer-overflow)
# The stack's depth varies from run to run. Tracing comparisons doubles the time, and dictionaries do
# as well.
add_compile_options(
  -O1 -gline-tables-only ${sanitizers} -fno-sanitize-recover=all -fsanitize=fuzzer-no-link
  -fno-sanitize-coverage=stack-depth,trace-cmp
  -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/unguided.txt)
add_link_options(${sanitizers})
add_compile_definitions(__SANITIZE_ADDRESS__) # as GCC has it
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_TYPE Fuzz)

set(BRAZEN_GET_HEADERS OFF CACHE BOOL "")
get_filename_component(root ../.. ABSOLUTE)
add_subdirectory(${root} brazen EXCLUDE_FROM_ALL)

# Gives the linker an option for each match in a file.
function(link_for_each file pattern option)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} source)
  string(REGEX MATCHALL ${pattern} options "${source}")
  list(TRANSFORM options REPLACE ${pattern} LINKER:${option})
  add_link_options(${options})
endfunction()

# files.c stands in for the system's files. The tuned kernels would take minutes to compile, and the
# processor in devices.c never asks for them.
get_target_property(sources brazen_objects SOURCES)
list(FILTER sources EXCLUDE REGEX "/(os_posix_(file|stream)|kernels/(avx|neon)[^/]*)[.]c$")
set_target_properties(brazen_objects PROPERTIES SOURCES "${sources}")
set_source_files_properties(${root}/src/cpu/kernels/portable.c DIRECTORY ${root}
                            PROPERTIES COMPILE_OPTIONS -O0)
link_for_each(${root}/src/cpu/level.c "(cpu_[a-z0-9]+_(avx|neon)[a-z0-9_]*)" "--defsym=\\1=0")
link_for_each(devices.c "\nREPLACE[(]([a-z_]+)[)]" "--wrap=\\1")

file(GLOB media CONFIGURE_DEPENDS ${root}/src/media/*.c)
add_library(fuzzed STATIC $<TARGET_OBJECTS:brazen_objects> $<TARGET_OBJECTS:brazen_llm> ${media})
target_include_directories(fuzzed PUBLIC ${root}/include ${root}/src)
brazen_link_library(fuzzed json-c/json.h json-c)
brazen_link_library(fuzzed utf8proc.h utf8proc)
brazen_link_library(fuzzed png.h png png16)
brazen_link_library(fuzzed zlib.h z)
brazen_link_library(fuzzed jpeglib.h jpeg)

add_library(harness OBJECT harness.c devices.c files.c inputs.c)
target_link_libraries(harness PUBLIC fuzzed)
target_compile_options(harness PUBLIC -Wall -Wextra -Wno-missing-field-initializers
                                      $<$<BOOL:${BRAZEN_WERROR}>:-Werror>)
# An old AddressSanitizer may find a position-independent program in the way of its own memory.
target_link_options(harness INTERFACE -fsanitize=fuzzer -no-pie)

function(add_fuzzer name)
  add_executable(fuzz_${name} fuzz_${name}.c ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE harness)
endfunction()

add_fuzzer(onnx mutate_model.c mutate_protobuf.c)
add_fuzzer(engine)
add_fuzzer(specs mutate_text.c ${root}/cli/command.c ${root}/cli/trtexec/flags.c)
target_include_directories(fuzz_specs PRIVATE ${root}/cli)
foreach(name tensor media checkpoint tokenizer)
  add_fuzzer(${name} mutate_text.c)
endforeach()
