// A driver and an NVRTC that fail. The module finds their functions with `dlsym`, and gets ours.
#include <dlfcn.h>
#include <string.h>

#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "faults.h"

enum { UNKNOWN_ERROR = 999 };

// All their parameters are integers or pointers, so one signature passes any call on.
#define PARAMETERS                                                                                 \
    void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j,      \
        void *k, void *l
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l
typedef int any_function(PARAMETERS);

// What a call does, by a part of its name. The first row that matches counts.
static const struct role {
    const char *word;
    int change;      // in the number of objects that are held
    bool comes_late; // it does its work, and reports a failure after that
    bool is_spared;  // it answers from a table
} roles[] = {
    {"ErrorString", .is_spared = true},
    {"SupportedArchs", .is_spared = true},
    {"Create", 1},
    {"Alloc", 1},
    {"Retain", 1},
    {"Push", 1},
    {"ModuleLoad", 1},
    {"Instantiate", 1},
    {"EndCapture", 1},
    {"Destroy", -1, true},
    {"Free", -1, true},
    {"Release", -1, true},
    {"Pop", -1, true},
    {"Unload", -1, true},
    {"Synchronize", 0, true},
    {""},
};

static int pass_on(const char *name, any_function *function, PARAMETERS) {
    const struct role *role = roles;
    while (!strstr(name, role->word)) role++;
    const bool fails = !role->is_spared && faults_strike(FAULTS_DRIVER, 0);
    const int failure = strstr(name, "Alloc") ? DRIVER_OUT_OF_MEMORY : UNKNOWN_ERROR;
    if (fails && strstr(name, "Push")) faults->is_context_lost = true;
    if (fails && !role->comes_late) return failure;
    const int result = function(ARGUMENTS);
    if (result == DRIVER_SUCCESS) faults->on_device += role->change;
    return fails ? failure : result;
}

#define DEFINE(name, ...)                                                                          \
    static any_function *real_##name;                                                              \
    static int faulty_##name(PARAMETERS) { return pass_on(#name, real_##name, ARGUMENTS); }
DRIVER_FUNCTIONS(DEFINE)
COMPILER_FUNCTIONS(DEFINE)

#define DRIVER_ROW(name, suffix, parameters) {#name #suffix, &real_##name, faulty_##name},
#define COMPILER_ROW(name, parameters) {#name, &real_##name, faulty_##name},
static const struct {
    const char *symbol;
    any_function **real, *faulty;
} functions[] = {DRIVER_FUNCTIONS(DRIVER_ROW) COMPILER_FUNCTIONS(COMPILER_ROW)};

static void *faulty_dlsym(void *library, const char *symbol) {
    union {
        void *address;
        any_function *function;
    } found = {dlsym(library, symbol)};
    for (size_t row = 0; found.address && row < ARRAY_COUNT(functions); row++) {
        if (strcmp(functions[row].symbol, symbol) != 0) continue;
        *functions[row].real = found.function;
        found.function = functions[row].faulty;
    }
    return found.address;
}

const faults_import faults_driver_imports[] = {FAULTS_IMPORT(dlsym), {0}};
