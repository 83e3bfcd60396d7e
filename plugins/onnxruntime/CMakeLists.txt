# The provider needs only ONNX Runtime's headers. Without them it is left out.
set(ONNXRUNTIME_INCLUDE_DIR "$ENV{ONNXRUNTIME_INCLUDE_DIR}"
    CACHE PATH "The folder with onnxruntime_c_api.h, of 1.24 or later")
set(fetched ${PROJECT_SOURCE_DIR}/.deps/onnxruntime)

function(find_headers)
  unset(ONNXRUNTIME_HEADERS CACHE)
  find_path(ONNXRUNTIME_HEADERS onnxruntime_ep_c_api.h HINTS ${ONNXRUNTIME_INCLUDE_DIR} ${fetched}
            PATH_SUFFIXES include onnxruntime onnxruntime/core/session CMAKE_FIND_ROOT_PATH_BOTH)
  if(ONNXRUNTIME_HEADERS)
    file(STRINGS ${ONNXRUNTIME_HEADERS}/onnxruntime_c_api.h version REGEX "^#define ORT_API_VERSION")
    string(REGEX MATCH "[0-9]+" version "${version}")
    if(version GREATER_EQUAL 24)
      set(headers ${ONNXRUNTIME_HEADERS} PARENT_SCOPE)
    endif()
  endif()
endfunction()

find_headers()
if(ONNXRUNTIME_INCLUDE_DIR AND NOT headers)
  message(FATAL_ERROR "${ONNXRUNTIME_INCLUDE_DIR} has no headers of ONNX Runtime 1.24 or later; "
                      "name the folder with onnxruntime_c_api.h in ONNXRUNTIME_INCLUDE_DIR")
endif()
if(NOT headers AND BRAZEN_GET_HEADERS)
  execute_process(COMMAND sh ${PROJECT_SOURCE_DIR}/tools/install.sh onnxruntime-headers)
  find_headers()
endif()
if(NOT headers)
  message(STATUS "ONNX Runtime's headers are missing, so its provider is left out")
  return()
endif()

file(GLOB provider_sources CONFIGURE_DEPENDS *.c)
add_library(brazen_onnxruntime MODULE ${provider_sources})
target_include_directories(brazen_onnxruntime SYSTEM PRIVATE ${headers})
target_link_libraries(brazen_onnxruntime PRIVATE brazen_static)
target_link_options(brazen_onnxruntime PRIVATE ${plugin_link_options}
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(brazen_onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_dependencies(brazen_plugins brazen_onnxruntime)
