/* One rank meets its fate in the middle of a reduction. See deaths.sh, which reads the notes: a
 * launcher may drop the output of a job that fails. */
#include "core/context.h"
#include "core/faults/ambush.h"
#include "core/faults/life.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

const char test_rank_counts[] = "4";

enum { NEWS_TAG = 1 };

static FILE *notes;
static gsq_context *watched;

static void be_killed(void)
{
    fputs("struck\n", notes);
    raise(SIGKILL);
}

static void leave(void)
{
    fputs("struck\n", notes);
    exit(EXIT_SUCCESS);
}

static void freeze(void)
{
    fputs("struck\n", notes);
    for (int rank = 0; rank < world_size; rank++)
        if (rank != world_rank)
            MPI_Send(NULL, 0, MPI_BYTE, rank, NEWS_TAG, MPI_COMM_WORLD);
    for (;;)
        raise(SIGSTOP);
}

/* A waiting rank calls this now and then. The timeout starts with the freeze, so that a busy
 * machine cannot set it off earlier, and a death must end the job without its help. */
INTERPOSED int MPI_Iprobe(int source, int tag, MPI_Comm comm, int *flag, MPI_Status *status)
{
    PMPI_Iprobe(MPI_ANY_SOURCE, NEWS_TAG, MPI_COMM_WORLD, flag, MPI_STATUS_IGNORE);
    if (*flag)
        watched->progress.watchdog.timeout = 0.1;
    return PMPI_Iprobe(source, tag, comm, flag, status);
}

/* The library's own must be unlinked already, so that no kind of death can leave it behind. */
static void note_shared_files(const gsq_context *ctx)
{
    uintptr_t rings = (uintptr_t)ctx->hosts.rings[0];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    ck_assert_ptr_nonnull(maps);
    for (char line[1024]; fgets(line, sizeof line, maps);) {
        char *rest, *path = strchr(line, '/');
        uintptr_t begin = strtoumax(line, &rest, 16), end = strtoumax(rest + 1, NULL, 16);
        if (path && strstr(path, "/dev/shm/") == path)
            fprintf(notes, "shares %s", path);
        if (rings >= begin && rings < end) {
            found = true;
            ck_assert_msg(!path || strstr(path, "(deleted)"), "the window is in %s", path);
        }
    }
    ck_assert(found);
    fclose(maps);
}

static void meet(void (*fate)(void))
{
    const char *path = getenv("MORTAL_NOTES"), *text = getenv("MORTAL_SEED");
    ck_assert(path && text && (notes = fopen(path, "a")));
    setvbuf(notes, NULL, _IOLBF, 0);
    uint64_t seed = strtoull(text, NULL, 10);
    life self = {.where = seed % 2 ? INTERLEAVED : ONE_HOST};
    life_run(&self, LIFE_CREATE, LIFE_OVERLAPPED_MODEL);
    fprintf(notes, "process %d\n", (int)getpid());
    note_shared_files(self.ctx);
    watched = self.ctx;
    MPI_Barrier(MPI_COMM_WORLD);

    if (gsq_mix(seed, 0) % (uint64_t)world_size == (uint64_t)world_rank)
        ambush_set((long)(gsq_mix(seed, 1) % 40), fate);
    while (life_make(&self, seed / 2 % 2 ? LIFE_MODEL : LIFE_OVERLAPPED_MODEL) == GSQ_OK)
        continue;
    fprintf(notes, "%s\n", gsq_last_error());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static const struct {
    const char *name;
    void (*strike)(void);
} fates[] = {{"killed", be_killed}, {"exits", leave}, {"freezes", freeze}};

START_TEST(one_rank_meets_its_fate)
{
    meet(fates[_i].strike);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("mortal");
    for (int i = 0; i < (int)GSQ_COUNT_OF(fates); i++) {
        TCase *fate = tcase_create(fates[i].name);
        tcase_add_loop_test(fate, one_rank_meets_its_fate, i, i + 1);
        suite_add_tcase(suite, fate);
    }
    return suite;
}
