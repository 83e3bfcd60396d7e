# The GPU stand-in: a libcuda.so.1 and a libnvrtc.so.13 in build/standin/. See standin.h.
find_program(STANDIN_COMPILER NAMES g++ c++ REQUIRED)
set(folder ${PROJECT_BINARY_DIR}/standin)
file(GLOB device_files CONFIGURE_DEPENDS device/*)

add_library(standin_common OBJECT common.c)
brazen_embed(standin_common standin_device_files ${device_files}
             ${PROJECT_SOURCE_DIR}/src/base/minifloat.h)
target_include_directories(standin_common PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                 ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(standin_common PUBLIC _GNU_SOURCE
                           STANDIN_SANITIZE=$<BOOL:${BRAZEN_SANITIZE}>)
# The kernels are sanitized. What runs them switches stacks, and looks at poisoned memory.
target_compile_options(standin_common PUBLIC -fno-sanitize=all)

add_library(standin_driver SHARED driver.c memory.c streams.c threads.c warps.c)
add_library(standin_nvrtc SHARED nvrtc.c)
target_link_libraries(standin_driver PRIVATE standin_common Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(standin_nvrtc PRIVATE standin_common)
target_compile_definitions(standin_nvrtc PRIVATE STANDIN_COMPILER="${STANDIN_COMPILER}"
                                                 STANDIN_OBJECTS="${folder}/objects")
set_target_properties(standin_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                LIBRARY_OUTPUT_DIRECTORY ${folder})
set_target_properties(standin_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13
                                               LIBRARY_OUTPUT_DIRECTORY ${folder})

add_library(standin_nccl SHARED nccl.c)
target_link_libraries(standin_nccl PRIVATE standin_common standin_driver)
set_target_properties(standin_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2
                                              LIBRARY_OUTPUT_DIRECTORY ${folder}/nccl)

# Not of the stand-in: it compiles kernels for real GPUs, with the real NVRTC.
add_executable(compile_tactics compile_tactics.c)
target_link_libraries(compile_tactics PRIVATE brazen_static)
