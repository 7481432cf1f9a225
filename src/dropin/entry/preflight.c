#include "dropin/entry/preflight.h"

#include "base/clock.h"
#include "base/error.h"
#include "dropin/job.h"
#include "sys/launcher.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- The MPI library. Handles of one MPI mean nothing to another, so this uses none. ---- */

typedef struct {
    size_t wanted, seen;
    const char *path;
} object_search;

static int visit_object(struct dl_phdr_info *object, size_t size, void *argument)
{
    object_search *search = argument;
    (void)size;
    if (search->seen++ == search->wanted)
        search->path = object->dlpi_name;
    return search->path != NULL;
}

/* NULL past the last. One at a time, since dlopen may not be called while the list is held. */
static const char *loaded_object(size_t index)
{
    object_search search = {.wanted = index};
    dl_iterate_phdr(visit_object, &search);
    return search.path;
}

/* Of the object, or of one that it depends on. */
static void *symbol_of(const char *path, const char *name)
{
    void *object = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *symbol = object ? dlsym(object, name) : NULL;
    if (object)
        dlclose(object);
    return symbol;
}

void *gsq_find_loaded_symbol(const char *name)
{
    void *symbol = NULL;
    const char *path;
    for (size_t i = 0; !symbol && (path = loaded_object(i)); i++)
        symbol = symbol_of(path, name);
    dlerror();
    return symbol;
}

/* The MPI that a loaded object is, or depends on. Its dli_fbase is NULL if there is none. */
static Dl_info mpi_of(const char *path)
{
    Dl_info mpi = {0};
    void *symbol = symbol_of(path, "PMPI_Get_library_version");
    if (symbol)
        dladdr(symbol, &mpi);
    return mpi;
}

static Dl_info own_mpi(void)
{
    Dl_info self = {0};
    return dladdr(&gsq_job, &self) ? mpi_of(self.dli_fname) : self;
}

/* The drop-in brings its own MPI along, so a program on another one has two loaded. */
void gsq_preflight_library(void)
{
    Dl_info own = own_mpi();
    const char *path;
    for (size_t i = 0; own.dli_fbase && (path = loaded_object(i)); i++) {
        Dl_info other = mpi_of(path);
        if (!other.dli_fbase || other.dli_fbase == own.dli_fbase)
            continue;
        gsq_warn("the drop-in was built for the MPI in %s, but this program uses another MPI, %s. "
                 "Build gradsqueeze with that one: ./configure MPICC=<its mpicc>",
                 own.dli_fname, other.dli_fname);
        fflush(NULL);
        _Exit(EXIT_FAILURE);
    }
    dlerror();
}

/* A program that takes whichever MPI is loaded, as mpi4py's wheels do, has taken the drop-in's. */
static void check_launcher(void)
{
    char complaint[GSQ_LAUNCHER_COMPLAINT_SIZE];
    if (!gsq_launcher_is_unknown(gsq_job.ranks, complaint))
        return;
    const char *library = own_mpi().dli_fname;
    gsq_warn("%s. Each rank would train alone. The drop-in has loaded the MPI that it was built "
             "for, %s; for another, build gradsqueeze with ./configure MPICC=<its mpicc>",
             complaint, library ? library : "libmpi");
    PMPI_Finalize();
    fflush(NULL);
    _Exit(EXIT_FAILURE);
}

/* ---- The other ranks ---- */

/* Later ranks wait a little longer, so that the first one's message is the only one. */
static double timeout_seconds(void)
{
    const char *setting = getenv("GSQ_DROPIN_WAIT");
    double seconds = setting ? strtod(setting, NULL) : 0;
    if (!(seconds > 0))
        seconds = 15 + 0.01 * gsq_job.ranks;
    for (int rank = gsq_job.rank; rank > 0; rank /= 2)
        seconds += 0.5;
    return seconds;
}

/* A non-blocking collective can be given up, and it matches none of the program's receives or
 * blocking collectives. Should it meet a non-blocking one, the sum comes out wrong. */
static bool all_answer(double seconds)
{
    enum { WORDS = 7 };
    const unsigned magic = 0x67737131;
    static unsigned words[WORDS]; /* MPI keeps it if the call is given up */
    for (unsigned i = 0; i < WORDS; i++)
        words[i] = magic + i;
    MPI_Request request;
    int done = 0;
    int code = PMPI_Iallreduce(MPI_IN_PLACE, words, WORDS, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD,
                               &request);
    for (double start = gsq_now(); code == MPI_SUCCESS && !done && gsq_now() - start < seconds;) {
        code = PMPI_Test(&request, &done, MPI_STATUS_IGNORE);
        if (gsq_now() - start > 0.01)
            usleep(100);
    }
    bool right = code == MPI_SUCCESS && done;
    for (unsigned i = 0; right && i < WORDS; i++)
        right = words[i] == (magic + i) * (unsigned)gsq_job.ranks;
    return right;
}

void gsq_preflight_job(void)
{
    check_launcher();
    MPI_Errhandler handler;
    PMPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (!all_answer(timeout_seconds()))
        gsq_job_abort("some rank was started without the drop-in, or did not answer in MPI_Init. "
                      "Every rank needs gsq-run or libgradsqueeze-mpi.so. If the job is only slow "
                      "to start, set GSQ_DROPIN_WAIT to more seconds");
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    PMPI_Errhandler_free(&handler);
}
