// A stand-in for NVRTC's DLL, whose machine code is always the same few words.
#include <string.h>

#include "cuda/compiler.h"

static const char code[] = "the stand-in's code";

int nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = 1, 0; }
int nvrtcGetSupportedArchs(int *architectures) { return *architectures = 86, 0; }

int nvrtcCreateProgram(compiler_program **program, const char *source, const char *name, int count,
                       const char *const *headers, const char *const *names) {
    return *program = (compiler_program *)source, 0;
}

int nvrtcDestroyProgram(compiler_program **program) { return 0; }
int nvrtcCompileProgram(compiler_program *program, int count, const char *const *words) {
    return 0;
}
int nvrtcGetProgramLogSize(compiler_program *program, size_t *size) { return *size = 1, 0; }
int nvrtcGetProgramLog(compiler_program *program, char *log) { return *log = '\0'; }
int nvrtcGetCUBINSize(compiler_program *program, size_t *size) { return *size = sizeof code, 0; }
int nvrtcGetCUBIN(compiler_program *program, char *bytes) {
    return !memcpy(bytes, code, sizeof code);
}
