/* The back end without MPI. Threads are the ranks, and other threads carry their frames. */
#include "transport/over_endpoint.h"

#include "base/numbers.h"
#include "core/context.h"
#include "support/suite.h"

#include <gradsqueeze.h>

#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { RANKS = 4, COUNT = 20000, TAG = GSQ_TAG_TASKS };

static gsq_endpoint *endpoints[RANKS];

static void create_endpoints(int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        assert_ok(gsq_endpoint_create(rank, ranks, &endpoints[rank]));
}

static void destroy_endpoints(void)
{
    for (int rank = 0; rank < RANKS; rank++)
        gsq_endpoint_destroy(&endpoints[rank]);
}

/* Returns whether there was a frame. Its buffer is exact, so that a sanitizer sees any overrun. */
static bool carry_frame(int from, int to, size_t capacity)
{
    char *frame = malloc(capacity);
    size_t size;
    int last;
    assert_ok(gsq_endpoint_take(endpoints[from], to, frame, capacity, &size));
    if (size)
        assert_ok(gsq_endpoint_deliver(endpoints[to], from, frame, size, &last));
    free(frame);
    return size != 0;
}

/* ---- Two endpoints, whose frames the test moves one by one ---- */

static gsq_group groups[2];
static gsq_transport transports[2];
static size_t pending[2];

static void open_pair(void)
{
    create_endpoints(2);
    for (int rank = 0; rank < 2; rank++) {
        assert_ok(gsq_group_of_endpoint(endpoints[rank], &groups[rank]));
        transports[rank] = (gsq_transport){0};
        pending[rank] = 0;
    }
}

static void send_bytes(int tag, const void *data, size_t size)
{
    gsq_transport_send(&transports[0], &groups[0], 1, tag, data, size, &pending[0]);
}

static void receive_bytes(int tag, void *data, size_t capacity)
{
    gsq_transport_receive(&transports[1], &groups[1], 0, tag, data, capacity, &pending[1]);
}

static gsq_status poll_rank(int rank)
{
    bool moved = false;
    return gsq_transport_poll(&transports[rank], false, &moved);
}

/* The receives are posted before the messages, while the first is under way, or after all. */
START_TEST(messages_match_by_tag_and_in_order)
{
    enum { LONG = 100, FRAMES = 3 };
    char first[LONG], got[3][LONG + 1] = {{0}};
    memset(first, 'a', sizeof first);
    send_bytes(TAG, first, sizeof first);
    send_bytes(TAG + 1, "other", 5);
    send_bytes(TAG, NULL, 0);
    send_bytes(TAG, "last", 4);
    for (int frame = 0; frame <= FRAMES; frame++) {
        if (frame == _i) {
            receive_bytes(TAG + 1, got[1], LONG);
            receive_bytes(TAG, got[0], LONG);
            receive_bytes(TAG, NULL, 0);
            receive_bytes(TAG, got[2], LONG);
        }
        if (frame < FRAMES)
            carry_frame(0, 1, GSQ_MIN_FRAME);
    }
    assert_ok(poll_rank(1));
    ck_assert_uint_eq(pending[1], 0);
    ck_assert_mem_eq(got[0], first, LONG);
    ck_assert_str_eq(got[1], "other");
    ck_assert_str_eq(got[2], "last");
}
END_TEST

/* Or a process that ends after a call could take its last frame with it. */
START_TEST(a_send_ends_only_when_its_frame_has_gone)
{
    send_bytes(TAG, "a", 1);
    carry_frame(0, 1, GSQ_MIN_FRAME);
    send_bytes(TAG, "b", 1);
    assert_ok(poll_rank(0));
    ck_assert_uint_eq(pending[0], 2);
    carry_frame(0, 1, GSQ_MIN_FRAME);
    assert_ok(poll_rank(0));
    ck_assert_uint_eq(pending[0], 1);
}
END_TEST

START_TEST(a_message_that_is_too_long_is_not_written)
{
    char room[2] = "";
    send_bytes(TAG, "ab", 2);
    if (_i)
        carry_frame(0, 1, GSQ_MIN_FRAME);
    receive_bytes(TAG, room, 1);
    if (!_i)
        carry_frame(0, 1, GSQ_MIN_FRAME);
    assert_fails(poll_rank(1), GSQ_ERR_MPI, "longer than its receive");
    ck_assert_str_eq(room, "");
}
END_TEST

START_TEST(an_abandoned_receive_is_never_written)
{
    char sent[100] = "", *room = malloc(sizeof sent);
    send_bytes(TAG, sent, sizeof sent);
    receive_bytes(TAG, room, sizeof sent);
    carry_frame(0, 1, GSQ_MIN_FRAME);
    ck_assert(gsq_transport_abandon(&transports[1]));
    memset(room, 'x', sizeof sent);
    carry_frame(0, 1, GSQ_MIN_FRAME);
    ck_assert_int_eq(room[sizeof sent - 1], 'x');
    free(room);
}
END_TEST

START_TEST(what_a_lost_peer_had_sent_still_arrives)
{
    char got[2] = "";
    send_bytes(TAG, "a", 1);
    carry_frame(0, 1, GSQ_MIN_FRAME);
    assert_ok(gsq_endpoint_lose(endpoints[1], 0, "no carrier"));
    receive_bytes(TAG, got, 1);
    assert_ok(poll_rank(1));
    ck_assert_str_eq(got, "a");
    receive_bytes(TAG, got, 1);
    assert_fails(poll_rank(1), GSQ_ERR_MPI, "rank 0 has left: no carrier");
}
END_TEST

/* Its send ends, and only then does it wait in vain. */
START_TEST(a_peer_that_is_lost_fails_the_creation)
{
    gsq_endpoint *endpoint;
    gsq_context *ctx;
    assert_ok(gsq_endpoint_create(0, 2, &endpoint));
    assert_ok(gsq_endpoint_lose(endpoint, 1, "no carrier"));
    assert_fails(gsq_create_on(endpoint, NULL, &ctx), GSQ_ERR_MPI, "rank 1 has left: no carrier");
    gsq_endpoint_destroy(&endpoint);
}
END_TEST

START_TEST(bad_arguments_and_frames_are_refused)
{
    gsq_endpoint *none;
    gsq_context *ctx;
    uint32_t frames[][4] = {{9, 0, TAG, 1}, {0, 2}, {4, 0}, {8, 0, TAG, UINT32_MAX}};
    size_t size;
    int last = 0;
    assert_fails(gsq_endpoint_create(2, 2, &none), GSQ_ERR_ARGUMENT, "no rank 2 among 2");
    assert_fails(gsq_create_on(NULL, NULL, &ctx), GSQ_ERR_ARGUMENT, "NULL");
    assert_fails(gsq_create_on(endpoints[0], NULL, &ctx), GSQ_ERR_ARGUMENT, "already");
    assert_fails(gsq_endpoint_lose(endpoints[0], 0, NULL), GSQ_ERR_ARGUMENT, "has no peer 0");
    assert_fails(gsq_endpoint_take(endpoints[0], 1, frames, 8, &size), GSQ_ERR_ARGUMENT, "room");
    assert_fails(gsq_endpoint_close(endpoints[0], NAN), GSQ_ERR_ARGUMENT, "0 s or more");
    receive_bytes(TAG, NULL, 0);
    assert_fails(gsq_endpoint_deliver(endpoints[1], 0, frames[_i], sizeof frames[_i], &last),
                 GSQ_ERR_FORMAT, "from rank 0 is damaged");
    ck_assert(last);
    assert_fails(poll_rank(1), GSQ_ERR_MPI, "damaged");
}
END_TEST

/* ---- Whole jobs ---- */

typedef void (*program)(int rank);

typedef struct {
    pthread_t thread;
    int from, to; /* equal for the thread that is the rank */
    program main;
} worker;

/* Each connection has frames of another size. */
static void *work(void *argument)
{
    const worker *w = argument;
    if (w->from == w->to)
        w->main(w->from);
    while (w->from != w->to && carry_frame(w->from, w->to, ((size_t)501 << 3 * w->from) + w->to))
        continue;
    return NULL;
}

static void run_job(program main)
{
    worker workers[RANKS * RANKS];
    create_endpoints(RANKS);
    for (int i = 0; i < RANKS * RANKS; i++) {
        workers[i] = (worker){.from = i / RANKS, .to = i % RANKS, .main = main};
        ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < RANKS * RANKS; i++)
        pthread_join(workers[i].thread, NULL);
    destroy_endpoints();
}

/* Each rank's host. In the last, the hosts differ in size, and their ranks are not neighbours. */
static const int layouts[][RANKS] = {{0, 1, 2, 3}, {0, 0, 0, 0}, {0, 0, 1, 1}, {1, 0, 1, 1}};
static const char *const codecs[] = {"none", "int8", "rot4", "topk", "powersgd"};
enum { CODECS = GSQ_COUNT_OF(codecs) };

static const int *layout;
static float results[RANKS][CODECS][COUNT];

static gsq_context *create_context(int rank)
{
    char options[200];
    gsq_context *ctx;
    int used = snprintf(options, sizeof options, "host=%d", layout[rank]);
    for (int c = 0; c < CODECS; c++)
        used += snprintf(options + used, sizeof options - (size_t)used, "; %s: %s", codecs[c],
                         codecs[c]);
    assert_ok(gsq_create_on(endpoints[rank], options, &ctx));
    return ctx;
}

static float input(int rank, int i)
{
    return (float)((rank + 1) * (i % 100 - 50));
}

static gsq_status reduce_all(gsq_context *ctx, int rank)
{
    gsq_request *requests[CODECS];
    for (int c = 0; c < CODECS; c++) {
        for (int i = 0; i < COUNT; i++)
            results[rank][c][i] = input(rank, i);
        gsq_tensor tensor = {codecs[c], results[rank][c], GSQ_F32, 2, .shape = {COUNT / 100, 100}};
        assert_ok(gsq_iallreduce_many(ctx, &tensor, 1, GSQ_SUM, &requests[c]));
    }
    gsq_status status = GSQ_OK;
    for (int c = 0; c < CODECS; c++) {
        gsq_status own = gsq_wait(&requests[c]);
        status = status == GSQ_OK ? own : status;
    }
    return status;
}

static void reduce_once(int rank)
{
    gsq_context *ctx = create_context(rank);
    assert_ok(reduce_all(ctx, rank));
    assert_ok(gsq_destroy(&ctx));
}

static double relative_error(const float *sums)
{
    double error = 0, norm = 0;
    for (int i = 0; i < COUNT; i++) {
        double exact = input(0, i) * RANKS * (RANKS + 1) / 2;
        error += pow(sums[i] - exact, 2);
        norm += exact * exact;
    }
    return sqrt(error / norm);
}

/* topk sends a part of the sum, and the gradient has rank 1, which PowerSGD recovers. */
static void check_sums(void)
{
    static const double bounds[CODECS] = {0, 0.02, 0.2, 0.999, 0.001};
    for (int rank = 1; rank < RANKS; rank++)
        ck_assert_mem_eq(results[rank], results[0], sizeof results[0]);
    for (int c = 0; c < CODECS; c++)
        ck_assert_double_le(relative_error(results[0][c]), bounds[c]);
}

START_TEST(all_ranks_get_the_same_sums)
{
    layout = layouts[_i];
    run_job(reduce_once);
    check_sums();
}
END_TEST

static _Thread_local bool sees_other_objects;

/* Takes the place of the C library's. */
int shm_open(const char *name, int oflag, mode_t mode)
{
    char path[100];
    snprintf(path, sizeof path, "/dev/shm%s%s", name, sees_other_objects ? "-other" : "");
    return open(path, oflag | O_CLOEXEC, mode);
}

static void reduce_with_one_rank_apart(int rank)
{
    sees_other_objects = rank == RANKS - 1;
    reduce_once(rank);
}

START_TEST(ranks_that_only_seem_to_share_a_machine_send_messages)
{
    layout = layouts[1];
    run_job(reduce_with_one_rank_apart);
    check_sums();
}
END_TEST

static const struct {
    const char *options;
    double seconds;
} timeouts[] = {{"stall=50", 777}, {"timeout=off", 0}, {"timeout=10min", 600}}, *timeout;

static void create_with_timeout(int rank)
{
    gsq_context *ctx;
    assert_ok(gsq_endpoint_set_timeout(endpoints[rank], 777));
    assert_ok(gsq_create_on(endpoints[rank], timeout->options, &ctx));
    ck_assert_double_eq(ctx->progress.watchdog.timeout, timeout->seconds);
    assert_fails(gsq_endpoint_set_timeout(endpoints[rank], 1), GSQ_ERR_ARGUMENT, "no context");
    assert_ok(gsq_destroy(&ctx));
}

START_TEST(the_endpoints_timeout_yields_to_the_options)
{
    timeout = &timeouts[_i];
    run_job(create_with_timeout);
}
END_TEST

static void differ_in_options(int rank)
{
    gsq_context *ctx;
    assert_fails(gsq_create_on(endpoints[rank], rank == 2 ? "int4" : "int8", &ctx),
                 GSQ_ERR_MISMATCH, "rank 2 has");
}

START_TEST(ranks_that_differ_all_get_the_error)
{
    run_job(differ_in_options);
}
END_TEST

static void lose_the_last_rank(int rank)
{
    gsq_context *ctx = create_context(rank);
    assert_ok(reduce_all(ctx, rank));
    if (rank == RANKS - 1)
        assert_ok(gsq_endpoint_close(endpoints[rank], 0));
    assert_fails(reduce_all(ctx, rank), GSQ_ERR_MPI, "has closed its");
    assert_ok(gsq_destroy(&ctx));
}

START_TEST(a_rank_that_leaves_fails_the_calls_of_all)
{
    layout = layouts[_i];
    run_job(lose_the_last_rank);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("endpoint");
    TCase *pair = tcase_create("pair"), *jobs = tcase_create("jobs");
    tcase_add_checked_fixture(pair, open_pair, destroy_endpoints);
    tcase_add_loop_test(pair, messages_match_by_tag_and_in_order, 0, 4);
    tcase_add_test(pair, a_send_ends_only_when_its_frame_has_gone);
    tcase_add_loop_test(pair, a_message_that_is_too_long_is_not_written, 0, 2);
    tcase_add_test(pair, an_abandoned_receive_is_never_written);
    tcase_add_test(pair, what_a_lost_peer_had_sent_still_arrives);
    tcase_add_test(pair, a_peer_that_is_lost_fails_the_creation);
    tcase_add_loop_test(pair, bad_arguments_and_frames_are_refused, 0, 4);
    tcase_add_loop_test(jobs, all_ranks_get_the_same_sums, 0, GSQ_COUNT_OF(layouts));
    tcase_add_test(jobs, ranks_that_only_seem_to_share_a_machine_send_messages);
    tcase_add_loop_test(jobs, the_endpoints_timeout_yields_to_the_options, 0,
                        GSQ_COUNT_OF(timeouts));
    tcase_add_test(jobs, ranks_that_differ_all_get_the_error);
    tcase_add_loop_test(jobs, a_rank_that_leaves_fails_the_calls_of_all, 0, GSQ_COUNT_OF(layouts));
    suite_add_tcase(suite, pair);
    suite_add_tcase(suite, jobs);
    return suite;
}
