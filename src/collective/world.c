#include "collective/world.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/format.h"
#include "base/os.h"

#define TEXT(name) #name
#define NAME_OF(macro) TEXT(macro)
#define LIMIT_VARIABLE "BRAZEN_RANK_TIMEOUT"

enum { DEFAULT_LIMIT_SECONDS = 120 };

// What a rank brings to a meeting.
typedef struct world_note {
    hash subject;
    uint32_t flags;
    brazen_code code; // of its failure, if it has one
    bool is_leaving;
    char words[487]; // that failure's message, or else the occasion
} world_note;

typedef enum world_state {
    WORLD_UNTRIED,
    WORLD_STARTING,
    WORLD_OPEN,
    WORLD_PARTED, // a rank has left, and all know it
    WORLD_LOST,
    WORLD_STOPPING,
    WORLD_STOPPED,
} world_state;

static struct {
    os_mutex mutex;
    atomic_uint state;
    const module_functions *mpi;
    module_place place;
    double limit;
    atomic_bool was_given_up;
    world_note *notes; // of each rank
    int leaver;

    os_thread keeper; // starts and stops MPI, which wants both on one thread
    int start_error;
    bool is_ours;
    unsigned generation;
    const int *exit_code;
} world;

int world_launched_count(void) {
    static const char *const variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                            "SLURM_STEP_NUM_TASKS"};
    for (size_t index = 0; index < ARRAY_COUNT(variables); index++) {
        const char *digits = os_variable(variables[index]);
        const long count = digits ? strtol(digits, NULL, 10) : 0;
        if (count > 0) return (int)MIN(count, INT_MAX);
    }
    return 0;
}

int world_own_rank(void) { return world.notes && world.place.count > 1 ? world.place.rank : -1; }

bool world_leads(void) { return world_own_rank() <= 0; }

// --- Losing the world ---

void world_abandon(void) { world.state = WORLD_LOST; }
bool world_is_lost(void) { return world.state == WORLD_LOST; }
bool world_is_late(double start) { return os_seconds() - start > world.limit; }

void world_give_up(void) {
    world.was_given_up = true;
    world_abandon();
}

brazen_status *world_report_loss(void) {
    if (!world.was_given_up)
        return status_create(BRAZEN_DEVICE_ERROR,
                             "the ranks have lost each other; start them anew");
    return status_create(BRAZEN_DEVICE_ERROR,
                         "another rank has not answered for %g s; see whether it is stuck or runs "
                         "another model, or raise " LIMIT_VARIABLE ", and start the ranks anew",
                         world.limit);
}

// --- Waiting ---

// A short wait only yields. A long one sleeps, but never for much of what it has waited already.
static brazen_status *world_pause(double start, bool is_patient) {
    const double waited = os_seconds() - start;
    if (!is_patient && waited > world.limit) world_give_up();
    if (world.was_given_up) return world_report_loss();
    os_pause(waited < 1e-3 ? 0 : MIN(waited / 64, 0.01));
    return NULL;
}

// Starts a thread that may wait for other ranks for ever, and limits the wait for it to change
// `*state` from `busy`.
static brazen_status *world_delegate(os_thread *thread, const atomic_uint *state, unsigned busy) {
    const double start = os_seconds();
    STATUS_TRY_MEMORY(os_start_thread(thread));
    while (*state == busy) STATUS_TRY(world_pause(start, false));
    return NULL;
}

static brazen_status *world_report(int error) {
    if (!error) return NULL;
    return status_create(BRAZEN_DEVICE_ERROR,
                         "MPI fails (%s); check that all ranks are alive, and can reach each other",
                         world.mpi->explain(error));
}

static brazen_status *world_report_leaver(void) {
    return status_create(
        BRAZEN_DEVICE_ERROR,
        "rank %d has ended; see its messages, and have all ranks make the same calls",
        world.leaver);
}

// Takes the lock, if it succeeds.
static brazen_status *world_begin(int64_t count) {
    if (count > INT_MAX)
        return status_create(BRAZEN_UNSUPPORTED,
                             "MPI exchanges at most 2 GB at once; use smaller inputs");
    os_lock(&world.mutex);
    if (world.state == WORLD_OPEN) return NULL;
    os_unlock(&world.mutex);
    return world.state == WORLD_PARTED ? world_report_leaver() : world_report_loss();
}

// Waits for the collective that has been begun with this result.
static brazen_status *world_await(int error, bool is_patient) {
    const double start = os_seconds();
    brazen_status *status = world_report(error);
    for (bool is_done = false; !status && !is_done;) {
        status = world_report(world.mpi->advance(&is_done));
        if (!status && !is_done) status = world_pause(start, is_patient);
    }
    if (status) world_abandon();
    return status;
}

static brazen_status *world_end(brazen_status *status) {
    os_unlock(&world.mutex);
    return status;
}

typedef struct world_errand {
    void (*function)(void *argument);
    void *argument;
    atomic_uint is_done;
    os_thread thread;
} world_errand;

static void world_run_errand(void *self) {
    world_errand *errand = self;
    errand->function(errand->argument);
    errand->is_done = true;
}

brazen_status *world_call(void (*function)(void *argument), void *argument) {
    static world_errand errand;
    STATUS_TRY(world_begin(0));
    errand = (world_errand){function, argument, .thread = {world_run_errand, &errand}};
    brazen_status *status = world_delegate(&errand.thread, &errand.is_done, false);
    if (status)
        world_abandon();
    else
        os_join_thread(&errand.thread);
    return world_end(status);
}

// --- Collectives ---

brazen_status *world_exchange(graph_exchange exchange, brazen_type type, int64_t count,
                              const void *source, void *result) {
    const int64_t size = count * (int64_t)number_bytes(type);
    STATUS_TRY(world_begin(size));
    const module_functions *mpi = world.mpi;
    const int error = exchange == GRAPH_ALL_REDUCE
                          ? mpi->all_reduce(source, result, (int)count, type)
                      : exchange == GRAPH_ALL_GATHER
                          ? mpi->all_gather(source, result, (int)size)
                          : mpi->all_to_all(source, result, (int)size / world.place.count);
    return world_end(world_await(error, false));
}

brazen_status *world_broadcast(void *bytes, size_t size) {
    STATUS_TRY(world_begin((int64_t)size));
    return world_end(world_await(world.mpi->broadcast(bytes, (int)size), false));
}

// --- Meetings ---

static brazen_status *world_pass_notes(const world_note *own, bool is_patient) {
    static world_note sent; // MPI may still hold it after a wait has failed
    sent = *own;
    STATUS_TRY(world_await(world.mpi->all_gather(&sent, world.notes, sizeof sent), is_patient));
    for (int rank = 0; rank < world.place.count; rank++) {
        if (!world.notes[rank].is_leaving) continue;
        world.state = WORLD_PARTED;
        world.leaver = rank;
        return world_report_leaver();
    }
    return NULL;
}

static brazen_status *world_read_notes(world_meeting *meeting) {
    const world_note *notes = world.notes;
    for (int rank = 0; rank < world.place.count; rank++) meeting->flags |= notes[rank].flags;
    for (int rank = 0; rank < world.place.count; rank++)
        if (notes[rank].code)
            return status_create(notes[rank].code, "rank %d fails: %s", rank, notes[rank].words);
    for (int rank = 1; rank < world.place.count; rank++) {
        if (strcmp(notes[rank].words, notes[0].words) != 0)
            return status_create(
                BRAZEN_INVALID_ARGUMENT,
                "rank %d is %s, while rank 0 is %s; give all ranks the same model, "
                "and have them make the same calls",
                rank, notes[rank].words, notes[0].words);
        if (!hash_equal(notes[rank].subject, notes[0].subject))
            return status_create(BRAZEN_INVALID_ARGUMENT, "rank %d differs from rank 0: %s", rank,
                                 meeting->complaint);
    }
    return NULL;
}

brazen_status *world_meet(world_meeting *meeting, brazen_status *failure) {
    world_note note = {meeting->subject, meeting->flags, brazen_status_code(failure)};
    format_into(note.words, sizeof note.words, "%s",
                failure ? brazen_status_message(failure) : meeting->occasion);
    brazen_status *status = world_begin(0);
    if (status) return status_first(failure, status);
    status = world_pass_notes(&note, meeting->is_patient);
    return status_first(failure, world_end(status ? status : world_read_notes(meeting)));
}

// --- Joining and leaving ---

// MPI's start waits for all ranks without a limit, so the caller must not be the one in it.
static void world_keep(void *unused) {
    (void)unused;
    world.start_error = world.mpi->start(&world.place, &world.is_ours);
    atomic_compare_exchange_strong(&world.state, &(unsigned){WORLD_STARTING}, WORLD_OPEN);
    if (!world.is_ours) return;
    for (unsigned state; (state = world.state) != WORLD_STOPPING;) os_sleep_on(&world.state, state);
    world.mpi->stop();
    world.state = WORLD_STOPPED;
}

// The farewell is a meeting, so that a rank which expects another hears of it at once. The
// others may have long work left, which only a rank that has succeeded waits for without a limit.
static void world_leave(void) {
    if (world.generation != os_process_generation()) return;
    const bool is_patient = !world.exit_code || *world.exit_code == EXIT_SUCCESS;
    const double start = os_seconds();
    if (world.state == WORLD_OPEN)
        brazen_status_destroy(world_pass_notes(&(world_note){.is_leaving = true}, is_patient));
    if (world.state != WORLD_PARTED) return;
    world.state = WORLD_STOPPING;
    os_wake(&world.state, 1);
    brazen_status *status = NULL;
    while (!status && world.state == WORLD_STOPPING) status = world_pause(start, is_patient);
    if (!status) os_join_thread(&world.keeper);
    brazen_status_destroy(status);
}

brazen_status *world_load(arena *scratch) {
#ifdef _WIN32
    return status_create(BRAZEN_UNSUPPORTED, "ranks need MPI, which brazen supports only on "
                                             "Linux; run one process, or use Linux or WSL");
#endif
    const char *folder = os_own_folder(scratch);
    const char *path = arena_print(scratch, "%s/" MODULE_FILE, folder ? folder : ".");
    STATUS_TRY_MEMORY(path);
    const bool is_beside = folder && os_file_kind_of(path) == OS_PLAIN_FILE;
    void *library = os_open_library(is_beside ? path : MODULE_FILE);
    void (*entry)(void) = library ? os_find_function(library, NAME_OF(MODULE_ENTRY)) : NULL;
    if (entry) world.mpi = ((const module_functions *(*)(void))entry)();
    if (entry) return NULL;
    if (is_beside)
        return status_create(BRAZEN_UNSUPPORTED,
                             "%s cannot be loaded; install the MPI that it was built with (on "
                             "Debian and Ubuntu, openmpi-bin), or build brazen again",
                             path);
    return status_create(BRAZEN_UNSUPPORTED,
                         "ranks need " MODULE_FILE ", which a build without MPI's headers lacks; "
                         "install those (on Debian and Ubuntu, libopenmpi-dev), and build or "
                         "install brazen again");
}

static brazen_status *world_read_limit(void) {
    const char *text = os_variable(LIMIT_VARIABLE);
    char *end = NULL;
    world.limit = text ? strtod(text, &end) : DEFAULT_LIMIT_SECONDS;
    if (world.limit > 0 && !(end && *end)) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         LIMIT_VARIABLE " is '%s'; give a number of seconds above 0", text);
}

static brazen_status *world_start(void) {
    world.state = WORLD_STARTING;
    world.keeper.function = world_keep;
    STATUS_TRY(world_delegate(&world.keeper, &world.state, WORLD_STARTING));
    STATUS_TRY(world_report(world.start_error));
    if (world.place.count < world_launched_count())
        return status_create(BRAZEN_UNSUPPORTED,
                             "%d ranks were started, but MPI finds %d; use the mpirun of the MPI "
                             "that brazen was built with",
                             world_launched_count(), world.place.count);
    const size_t size = (size_t)world.place.count * sizeof *world.notes;
    STATUS_TRY_MEMORY(world.notes = memory_allocate((brazen_allocator){0}, size));
    world.generation = os_process_generation();
    if (world.is_ours)
        STATUS_TRY_MEMORY(atexit(world_leave) == 0 && (world.exit_code = world.mpi->watch_exit()));
    return NULL;
}

static brazen_status *world_open(void) {
    STATUS_TRY(world_read_limit());
    arena scratch = {0};
    brazen_status *status = world_load(&scratch);
    arena_release(&scratch);
    STATUS_TRY(status);
    status = world_start();
    if (status) world_abandon();
    return status;
}

brazen_status *world_join(module_place *place) {
    os_lock(&world.mutex);
    STATUS_TRY(world_end(world.state == WORLD_UNTRIED ? world_open() : NULL));
    STATUS_TRY(world_begin(0));
    *place = world.place;
    return world_end(NULL);
}
