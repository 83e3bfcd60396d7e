# The VapourSynth plugin, and the two small ones that give it vs-mlrt's names.
file(GLOB wheels ${PROJECT_SOURCE_DIR}/.deps/vapoursynth/lib/python3*/site-packages)
find_path(VAPOURSYNTH_INCLUDE_DIR VapourSynth4.h HINTS ${wheels}
          PATH_SUFFIXES vapoursynth vapoursynth/include)
if(NOT VAPOURSYNTH_INCLUDE_DIR)
  message(STATUS "No VapourSynth4.h, so no VapourSynth plugin; `make vapoursynth` fetches it")
  return()
endif()

function(brazen_vapoursynth_plugin target)
  add_library(${target} MODULE ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE ${VAPOURSYNTH_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE brazen_frames)
  # The library's handler for `fork` must outlast the core that loaded the plugin.
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(brazen_plugins ${target})
  if(SKBUILD)
    install(TARGETS ${target} DESTINATION brazen COMPONENT python)
  endif()
endfunction()

brazen_vapoursynth_plugin(brazen_vapoursynth plugin.c call.c filter.c pool.c planes.c video.c)
foreach(name trt trt_rtx)
  brazen_vapoursynth_plugin(brazen_vapoursynth_${name} alias.c)
  target_compile_definitions(brazen_vapoursynth_${name} PRIVATE ALIAS="${name}")
endforeach()
