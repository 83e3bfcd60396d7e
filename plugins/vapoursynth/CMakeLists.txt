# The VapourSynth plugin, and the two small ones that give it vs-mlrt's names.
function(find_vapoursynth)
  file(GLOB wheels ${PROJECT_SOURCE_DIR}/.deps/vapoursynth/lib/python3*/site-packages)
  find_path(VAPOURSYNTH_INCLUDE_DIR VapourSynth4.h HINTS ${wheels}
            PATH_SUFFIXES vapoursynth vapoursynth/include CMAKE_FIND_ROOT_PATH_BOTH)
endfunction()

# pip brings VapourSynth's wheel only for a Python that can run it, but the headers serve with any.
find_vapoursynth()
if(NOT VAPOURSYNTH_INCLUDE_DIR AND SKBUILD AND BRAZEN_GET_HEADERS)
  execute_process(COMMAND sh ${PROJECT_SOURCE_DIR}/tools/install.sh vapoursynth-headers
                          ${Python_EXECUTABLE})
  find_vapoursynth()
endif()
if(NOT VAPOURSYNTH_INCLUDE_DIR)
  message(STATUS "No VapourSynth4.h, so no VapourSynth plugin; `make vapoursynth` fetches it")
  return()
endif()

function(brazen_vapoursynth_plugin target)
  add_library(${target} MODULE ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE ${VAPOURSYNTH_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE brazen_frames)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL ${plugin_link_options})
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(brazen_plugins ${target})
endfunction()

brazen_vapoursynth_plugin(brazen_vapoursynth plugin.c call.c filter.c pool.c planes.c video.c)
foreach(name trt trt_rtx)
  brazen_vapoursynth_plugin(brazen_vapoursynth_${name} alias.c)
  target_compile_definitions(brazen_vapoursynth_${name} PRIVATE ALIAS="${name}")
endforeach()
