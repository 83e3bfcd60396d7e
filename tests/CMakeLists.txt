file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.c)
list(FILTER unit_sources EXCLUDE REGEX "_${other_system}[.]c$")
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE brazen_static)

if(WIN32)
  add_subdirectory(windows)
  return()
endif()

add_executable(run_piped run_piped.c)
target_link_libraries(run_piped PRIVATE brazen_static)
if(BRAZEN_EMULATED)
  return()
endif()

# The same two with x86's intrinsics in plain C. Their own kernels displace those of the library.
file(GLOB x86_kernels CONFIGURE_DEPENDS ../src/cpu/kernels/avx*.c)
add_library(plain_x86_kernels OBJECT EXCLUDE_FROM_ALL ${x86_kernels} intrinsics/processor.c)
target_include_directories(plain_x86_kernels PRIVATE intrinsics ../include ../src)
target_compile_options(plain_x86_kernels PRIVATE -O1 -Wno-psabi)
add_custom_target(plain_x86)
foreach(program unit_tests run_piped)
  get_target_property(program_sources ${program} SOURCES)
  add_executable(plain_x86_${program} EXCLUDE_FROM_ALL ${program_sources})
  target_link_libraries(plain_x86_${program} PRIVATE plain_x86_kernels brazen_static)
  set_target_properties(plain_x86_${program} PROPERTIES OUTPUT_NAME ${program}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/plain-x86)
  add_dependencies(plain_x86 plain_x86_${program})
endforeach()

add_executable(bench_microkernels ../bench/microkernels.c)
target_link_libraries(bench_microkernels PRIVATE brazen_static)

add_executable(concurrent_use concurrent_use.c)
target_link_libraries(concurrent_use PRIVATE brazen_static)

add_executable(brazen_list_operators list_operators.c)
target_link_libraries(brazen_list_operators PRIVATE brazen_static)

# Lets test_numbers.py compare the conversions with ml_dtypes' directly.
add_library(numbers MODULE ../src/base/number.c ../src/base/number_convert.c)
target_include_directories(numbers PRIVATE ../include ../src)
target_link_libraries(numbers PRIVATE m)
set_target_properties(numbers PROPERTIES C_VISIBILITY_PRESET default)

add_subdirectory(standin)

# Makes allocations, the driver and the disk fail; see faults/faults.h.
file(GLOB fault_sources CONFIGURE_DEPENDS faults/*.c)
add_library(faults MODULE ${fault_sources})
target_include_directories(faults PRIVATE ../include ../src)
target_compile_definitions(faults PRIVATE _GNU_SOURCE)
target_compile_options(faults PRIVATE -fno-sanitize=all)
target_link_libraries(faults PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
