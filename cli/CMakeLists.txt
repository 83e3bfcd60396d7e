# The command, and src/media/, whose codecs are linked into nothing else.

# All that needs no codec, which plugins link too.
file(GLOB frame_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/media/*.c)
set(codec_sources jpeg.c picture.c png.c wrap.c)
list(TRANSFORM codec_sources PREPEND ${PROJECT_SOURCE_DIR}/src/media/)
list(REMOVE_ITEM frame_sources ${codec_sources})
add_library(brazen_frames STATIC ${frame_sources})
target_link_libraries(brazen_frames PUBLIC brazen_static)

file(GLOB command_sources CONFIGURE_DEPENDS *.c trtexec/*.c)
add_executable(brazen_command ${command_sources} ${codec_sources})
set_target_properties(brazen_command PROPERTIES OUTPUT_NAME brazen)
brazen_embed(brazen_command cli_built_in_models
             ${CMAKE_CURRENT_SOURCE_DIR}/upscaler/upscaler_x2.onnx)

foreach(name trtexec tensorrt_rtx)
  add_custom_command(
    TARGET brazen_command POST_BUILD WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
    COMMAND ${CMAKE_COMMAND} -E $<IF:$<PLATFORM_ID:Windows>,copy,create_symlink>
            $<TARGET_FILE_NAME:brazen_command> ${name}${CMAKE_EXECUTABLE_SUFFIX})
endforeach()

brazen_link_library(brazen_command png.h png png16)
brazen_link_library(brazen_command zlib.h z)
brazen_link_library(brazen_command jpeglib.h jpeg)
target_link_libraries(brazen_command PRIVATE brazen_frames)
