// Keeps the ledger, and redirects a module's imports.
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "faults.h"

// Enough to reach through this library and base/memory.c, to the three callers before them.
enum { SITE_DEPTH = 8 };

faults_ledger *faults;

static uint64_t hash_callers(void) {
    void *callers[SITE_DEPTH];
    uint64_t hash = 0;
    for (int index = backtrace(callers, SITE_DEPTH); index-- > 0;)
        hash = (hash ^ (uintptr_t)callers[index]) * 0x9e3779b97f4a7c15U;
    return hash;
}

bool faults_strike(faults_kind kind, int error) {
    if (faults->kind != (int)kind) return false;
    const int number = ++faults->calls;
    if (!faults->first && number <= FAULTS_MOST_CALLS) faults->sites[number - 1] = hash_callers();
    if (number < faults->first || number > faults->last) return false;
    faults->failures++;
    errno = error;
    return true;
}

// --- Imports ---

static faults_function *replacement_of(const char *name) {
    const faults_import *const tables[] = {faults_memory_imports, faults_driver_imports,
                                           faults_disk_imports};
    for (size_t table = 0; table < ARRAY_COUNT(tables); table++)
        for (const faults_import *import = tables[table]; import->name; import++)
            if (strcmp(import->name, name) == 0) return import->replacement;
    return NULL;
}

static uintptr_t dynamic_entry(const struct link_map *module, int tag) {
    const Elf64_Dyn *entry = module->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) entry++;
    return entry->d_un.d_val;
}

// A relocation says where the loader has put the address of an import.
static void redirect(const struct link_map *module, int table_tag, int size_tag) {
    const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_entry(module, DT_SYMTAB);
    const char *names = (const char *)dynamic_entry(module, DT_STRTAB);
    const Elf64_Rela *rows = (const Elf64_Rela *)dynamic_entry(module, table_tag);
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (size_t row = 0; row < dynamic_entry(module, size_tag) / sizeof *rows; row++) {
        faults_function *replacement =
            replacement_of(names + symbols[ELF64_R_SYM(rows[row].r_info)].st_name);
        if (!replacement) continue;
        const uintptr_t place = module->l_addr + rows[row].r_offset;
        if (mprotect((void *)(place & -page), page, PROT_READ | PROT_WRITE) != 0) abort();
        *(faults_function **)place = replacement;
    }
}

void faults_watch(const char *library, const char *ledger) {
    const int file = open(ledger, O_RDWR);
    faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    void *handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
    struct link_map *module = NULL;
    if (faults == MAP_FAILED || !handle || dlinfo(handle, RTLD_DI_LINKMAP, (void *)&module))
        abort();
    redirect(module, DT_JMPREL, DT_PLTRELSZ);
    redirect(module, DT_RELA, DT_RELASZ);
}

// The program's children are not watched.
__attribute__((constructor)) static void watch_program(void) {
    const char *ledger = getenv("BRAZEN_FAULTS_LEDGER");
    if (ledger) faults_watch(NULL, ledger);
    unsetenv("BRAZEN_FAULTS_LEDGER");
}
