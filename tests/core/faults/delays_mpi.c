/* An MPI that takes every liberty the standard allows: transfers start late, and finish late in any
 * order, sends may wait for their receive, and ranks doze. Only transfers with the same peer and
 * tag start in order. The library holds generalised requests, which stand for the real ones. */
#include "coll/task.h"
#include "core/faults/life.h"

#include <sched.h>
#include <unistd.h>

const char test_rank_counts[] = "2 4";

typedef struct {
    const void *source; /* of a send */
    void *target;       /* of a receive */
    int count, peer, tag;
    MPI_Datatype type;
    MPI_Comm comm;
    MPI_Request shown, real;
    bool sends, started;
    int delay; /* polls until it starts; once the real one has finished, until it finishes */
} transfer;

enum { MOST_TRANSFERS = 1024 };

/* In the order they were posted. A context's lock lets one thread at a time into MPI. */
static transfer transfers[MOST_TRANSFERS];
static size_t transfer_count;
static uint64_t seed, draws; /* a seed of 0 leaves MPI alone */
static long overtakings;

static int draw(int limit)
{
    return (int)(gsq_mix(seed, draws++) % (uint64_t)limit);
}

static int draw_delay(void)
{
    return draw(2) ? 0 : draw(draw(8) ? 8 : 100);
}

static int give_status(void *state, MPI_Status *status)
{
    (void)state;
    MPI_Status_set_elements(status, MPI_BYTE, 0);
    return MPI_Status_set_cancelled(status, 0);
}

static int let_go(void *state)
{
    (void)state;
    return MPI_SUCCESS;
}

static int refuse_to_cancel(void *state, int complete)
{
    (void)complete;
    return let_go(state);
}

static bool has_its_turn(const transfer *t)
{
    for (const transfer *earlier = transfers; earlier < t; earlier++)
        if (!earlier->started && earlier->sends == t->sends && earlier->comm == t->comm &&
            earlier->peer == t->peer && earlier->tag == t->tag)
            return false;
    return true;
}

static void start_when_due(transfer *t)
{
    if (t->delay-- > 0 || !has_its_turn(t))
        return;
    if (t->sends)
        (draw(2) ? PMPI_Isend : PMPI_Issend)(t->source, t->count, t->type, t->peer, t->tag, t->comm,
                                             &t->real);
    else
        PMPI_Irecv(t->target, t->count, t->type, t->peer, t->tag, t->comm, &t->real);
    t->started = true;
    t->delay = draw_delay();
}

static bool finish_when_due(transfer *t)
{
    int done = t->real == MPI_REQUEST_NULL;
    if (!done)
        PMPI_Test(&t->real, &done, MPI_STATUS_IGNORE);
    if (!done || t->delay-- > 0)
        return false;
    MPI_Grequest_complete(t->shown);
    return true;
}

static void move_transfers(void)
{
    for (size_t i = 0; i < transfer_count; i++) {
        transfer *t = &transfers[i];
        if (!t->started) {
            start_when_due(t);
        } else if (finish_when_due(t)) {
            overtakings += i > 0;
            memmove(t, t + 1, (--transfer_count - i--) * sizeof *t);
        }
    }
}

static int post(transfer posted, MPI_Request *request)
{
    ck_assert_uint_lt(transfer_count, MOST_TRANSFERS);
    int code = MPI_Grequest_start(give_status, let_go, refuse_to_cancel, NULL, request);
    posted.shown = *request;
    posted.delay = draw_delay();
    transfers[transfer_count] = posted;
    start_when_due(&transfers[transfer_count++]);
    return code;
}

INTERPOSED int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
                         MPI_Comm comm, MPI_Request *request)
{
    if (!seed || tag == GSQ_TAG_PING || tag == GSQ_TAG_PONG)
        return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
    return post((transfer){buf, NULL, count, dest, tag, datatype, comm, .sends = true}, request);
}

INTERPOSED int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag,
                         MPI_Comm comm, MPI_Request *request)
{
    if (!seed)
        return PMPI_Irecv(buf, count, datatype, source, tag, comm, request);
    return post((transfer){NULL, buf, count, source, tag, datatype, comm, .sends = false}, request);
}

/* Dozing puts the ranks of a host out of step too, though they exchange no messages. */
INTERPOSED int MPI_Testsome(int incount, MPI_Request array_of_requests[], int *outcount,
                            int array_of_indices[], MPI_Status array_of_statuses[])
{
    if (seed)
        move_transfers();
    int code =
        PMPI_Testsome(incount, array_of_requests, outcount, array_of_indices, array_of_statuses);
    if (seed && *outcount > 0 && draw(16) == 0)
        usleep((useconds_t)draw(1000));
    return code;
}

INTERPOSED int MPI_Waitsome(int incount, MPI_Request array_of_requests[], int *outcount,
                            int array_of_indices[], MPI_Status array_of_statuses[])
{
    for (;; sched_yield()) {
        int code =
            MPI_Testsome(incount, array_of_requests, outcount, array_of_indices, array_of_statuses);
        if (code != MPI_SUCCESS || *outcount != 0)
            return code;
    }
}

/* A single host sends few messages, and how many of them overtake depends on timing. */
static bool enough_have_overtaken(void)
{
    long all;
    MPI_Allreduce(&overtakings, &all, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    return all > 10;
}

/* Without a watchdog for stalls, the library blocks in MPI_Waitsome. */
START_TEST(the_same_bytes_come_out)
{
    static const char *const options[] = {"stall=off", "progress=caller", "threads=2"};
    uint64_t expected = life_digest(_i, NULL);
    overtakings = 0;
    for (int run = _i; run < _i + (job_is_full() ? 20 : 1) || !enough_have_overtaken(); run++) {
        ck_assert_msg(run < _i + 30, "the transfers hardly ever overtake");
        seed = gsq_mix((uint64_t)run, (uint64_t)world_rank) | 1;
        uint64_t digest = life_digest(_i, options[(size_t)run % GSQ_COUNT_OF(options)]);
        seed = 0;
        ck_assert_msg(digest == expected, "run %d gave other bytes", run);
        ck_assert_uint_eq(transfer_count, 0);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("delays");
    TCase *cases = tcase_create("delays");
    tcase_add_loop_test(cases, the_same_bytes_come_out, 0, LAYOUTS);
    suite_add_tcase(suite, cases);
    return suite;
}
