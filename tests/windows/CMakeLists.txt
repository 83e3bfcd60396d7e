add_executable(echo_words echo_words.c)
target_link_options(echo_words PRIVATE -municode)

# Stand-ins for NVIDIA's DLLs, in a folder from which the tests copy them to where they are sought.
add_library(nvcuda MODULE driver.c driver_defaults.c)
add_library(nvrtc64_130_0 MODULE nvrtc.c)
target_link_options(nvcuda PRIVATE LINKER:--allow-multiple-definition) # the first one counts
foreach(target nvcuda nvrtc64_130_0)
  target_include_directories(${target} PRIVATE ../../include ../../src)
  target_compile_options(${target} PRIVATE -Wno-unused-parameter)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standin)
endforeach()
