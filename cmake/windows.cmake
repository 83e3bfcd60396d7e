# What a build for Windows, by mingw-w64, does differently.

# Windows 10, and C's own printf and strtod in place of Microsoft's.
add_compile_definitions(_WIN32_WINNT=0x0A00 __USE_MINGW_ANSI_STDIO=1 UTF8PROC_STATIC)
# GCC spills AVX registers as if the stack were aligned to their size, but there it aligns it to 16.
add_compile_options(-Wa,-muse-unaligned-vector-move)
# No DLL of the compiler's is needed, and a program has as much stack as on Linux.
add_link_options(-static-libgcc LINKER:--stack,8388608)

set(CMAKE_SHARED_LIBRARY_PREFIX "")
set(CMAKE_SHARED_MODULE_PREFIX "")
set(CMAKE_IMPORT_LIBRARY_PREFIX "")
set(CMAKE_IMPORT_LIBRARY_SUFFIX .lib)

find_file(PCRE2_DLL libpcre2-8.dll PATHS /bin REQUIRED)
file(COPY ${PCRE2_DLL} DESTINATION ${PROJECT_BINARY_DIR})
