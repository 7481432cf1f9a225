/* Traces, the summary, stall warnings and timeouts. Jansson is the judge of the JSON. */
#include "support/job.h"

#include <jansson.h>
#include <unistd.h>

const char test_rank_counts[] = "3";

enum { N = 30000 };

static char folder[] = "/tmp/gsq-trace-XXXXXX";

static void make_folder(void)
{
    memcpy(folder + sizeof folder - sizeof "XXXXXX", "XXXXXX", sizeof "XXXXXX");
    if (world_rank == 0)
        ck_assert_ptr_nonnull(mkdtemp(folder));
    MPI_Bcast(folder, sizeof folder, MPI_CHAR, 0, MPI_COMM_WORLD);
}

static json_t *load_trace(const char *name, bool and_remove)
{
    char path[100];
    json_error_t error;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    json_t *trace = json_load_file(path, 0, &error);
    ck_assert_msg(trace, "%s: %s", path, error.text);
    if (and_remove)
        remove(path);
    return trace;
}

static const char *field(const json_t *event, const char *key)
{
    return json_string_value(json_object_get(event, key));
}

/* Each span is a begin event, and then its end. */
static int count_spans(const json_t *trace, int rank, const char *name)
{
    const json_t *events = json_object_get(trace, "traceEvents");
    int spans = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *begin = json_array_get(events, i), *end = json_array_get(events, i + 1);
        if (strcmp(field(begin, "ph"), "b") != 0 || strcmp(field(begin, "name"), name) != 0 ||
            json_integer_value(json_object_get(begin, "pid")) != rank + 1)
            continue;
        ck_assert_str_eq(field(end, "ph"), "e");
        ck_assert(json_equal(json_object_get(begin, "id2"), json_object_get(end, "id2")));
        ck_assert_double_le(json_number_value(json_object_get(begin, "ts")),
                            json_number_value(json_object_get(end, "ts")));
        spans++;
    }
    return spans;
}

START_TEST(a_trace_has_every_phase_of_every_rank_for_any_name)
{
    static const char *const phases[] = {"wait", "encode", "wire", "decode"};
    static const char *const names[][2] = {
        {"q\"\\\n\x01 \xc3\xa9", "q\"\\\n\x01 \xc3\xa9"},
        {"sparse\xff\xed\xa0", "sparse\xef\xbf\xbd\xef\xbf\xbd\xef\xbf\xbd"},
        {"linear", "linear"}};
    make_folder();
    gsq_context *ctx = job_open(FLAT, "trace=%s/t.json; sparse*: topk; linear: powersgd", folder);
    for (int step = 0; step < 2; step++) {
        float *values = job_inputs(step, 3 * N);
        gsq_tensor tensors[3];
        for (size_t t = 0; t < 3; t++)
            tensors[t] =
                (gsq_tensor){names[t][0], values + t * N, GSQ_F32, 2, {100, N / 100}, 0, {0}};
        assert_ok(gsq_allreduce_many(ctx, tensors, 3, GSQ_SUM));
        free(values);
    }
    /* Read while the context is alive, as after a kill. */
    json_t *trace = world_rank == 0 ? load_trace("t.json", true) : NULL;
    for (int i = 0; trace && i < world_size * 3 * 4; i++) {
        char name[100];
        snprintf(name, sizeof name, "%s %s", phases[i % 4], names[i / 4 % 3][1]);
        ck_assert_msg(count_spans(trace, i / 12, name) == 2, "rank %d: %s", i / 12, name);
    }
    json_decref(trace);
    job_close(ctx);
    rmdir(folder);
}
END_TEST

/* Rank 0 has no shard, so it only sends. */
START_TEST(a_reduce_scatter_shows_the_transport_and_its_owners_decoding)
{
    const size_t counts[] = {0, N / 3, N - N / 3};
    make_folder();
    gsq_context *ctx = job_open(_i, "int8, trace=%s/t.json", folder);
    float *values = job_inputs(0, N);
    assert_ok(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, counts, GSQ_F32, GSQ_SUM));
    free(values);
    job_close(ctx);
    json_t *trace = world_rank == 0 ? load_trace("t.json", true) : NULL;
    for (int rank = 0; trace && rank < world_size; rank++) {
        ck_assert_int_eq(count_spans(trace, rank, "encode w"), 1);
        ck_assert_int_eq(count_spans(trace, rank, "wire w"), 1);
        ck_assert_int_eq(count_spans(trace, rank, "decode w"), counts[rank] > 0);
    }
    json_decref(trace);
    rmdir(folder);
}
END_TEST

START_TEST(contexts_never_share_a_trace_file)
{
    static const char *const files[] = {"t.json", "t.1.json", "t.2.json"};
    gsq_context *ctx[3];
    make_folder();
    job_capture_stderr();
    for (int i = 0; i < 3; i++) {
        if (i == 2)
            job_close(ctx[0]);
        ctx[i] = job_open(FLAT, "trace=%s/t.json", folder);
        float value = 0;
        job_sum(ctx[i], files[i], &value, 1);
    }
    char *said = job_captured_stderr();
    job_close(ctx[1]);
    job_close(ctx[2]);
    ck_assert((strstr(said, "t.2.json") != NULL) == (world_rank == 0));
    for (int i = 0; i < 3 && world_rank == 0; i++) {
        char name[32];
        snprintf(name, sizeof name, "wait %s", files[i]);
        json_t *trace = load_trace(files[i], true);
        ck_assert_int_eq(count_spans(trace, 1, name), 1);
        json_decref(trace);
    }
    free(said);
    rmdir(folder);
}
END_TEST

START_TEST(a_trace_that_cannot_be_written_fails_creation)
{
    gsq_context *ctx = NULL;
    assert_fails(gsq_create(MPI_COMM_WORLD, "trace=/no/such/folder/t.json", &ctx), GSQ_ERR_IO,
                 "'/no/such/folder/t.json'");
    assert_fails(gsq_create(MPI_COMM_WORLD, "trace=/dev/null", &ctx), GSQ_ERR_IO, "regular file");
}
END_TEST

START_TEST(the_summary_has_the_true_error_and_ratio)
{
    gsq_context *ctx = job_open(FLAT, "int4, summary=on, interval=1");
    double squares = 0;
    for (int step = 0; step < 8; step++) {
        float *values = job_inputs(step, N);
        assert_ok(gsq_allreduce(ctx, "w", MPI_IN_PLACE, values, N, GSQ_F32, GSQ_MEAN));
        squares += pow(job_error(values, step, 0, N, world_size), 2) / 8;
        free(values);
    }
    gsq_tensor_stats stats = job_tensor_stats(ctx, "w");
    double ratio = (double)stats.plain_bytes / (double)stats.sent_bytes;
    ck_assert_double_eq_tol(stats.error, sqrt(squares), 0.1 * sqrt(squares));
    ck_assert_double_eq_tol(ratio, 7.5, 0.2);
    char row[100];
    snprintf(row, sizeof row, "%10.4g %10.4g %10.4g", ratio, stats.error, stats.residual_norm);
    job_capture_stderr();
    job_close(ctx);
    char *said = job_captured_stderr();
    ck_assert_msg(world_rank ? !*said : strstr(said, row) != NULL, "%s", said);
    free(said);
}
END_TEST

START_TEST(older_and_newer_callers_get_their_statistics)
{
    gsq_context *ctx = job_open(FLAT, "int8");
    float value = 0;
    job_sum(ctx, "w", &value, 1);
    gsq_stats older = {.size = offsetof(gsq_stats, tensors), .tensors = 77}, unset = {0};
    assert_ok(gsq_get_stats(ctx, &older));
    ck_assert(older.calls == 1 && older.tensors == 77);
    assert_fails(gsq_get_stats(ctx, &unset), GSQ_ERR_ARGUMENT, "size");
    gsq_tensor_stats stats = {.size = sizeof stats};
    assert_fails(gsq_get_tensor_stats(ctx, "v", &stats), GSQ_ERR_ARGUMENT, "'v'");
    job_close(ctx);
}
END_TEST

/* Rank 1 holds back until rank 0 has warned, however long that takes. */
START_TEST(a_stall_names_the_tensor_and_the_missing_rank)
{
    gsq_context *ctx = job_open(_i, "stall=0.2, progress=caller");
    float *values = job_inputs(0, N);
    gsq_tensor tensor = job_tensor("fc.weight", values, N);
    gsq_request *request;
    if (world_rank == 1)
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    assert_ok(gsq_iallreduce_many(ctx, &tensor, 1, GSQ_SUM, &request));
    for (bool warned = world_rank != 0; !warned;) {
        int done;
        job_capture_stderr();
        assert_ok(gsq_test(&request, &done));
        char *said = job_captured_stderr();
        warned = strstr(said, "in tensor 'fc.weight': rank 1 has not arrived");
        free(said);
        usleep(1000);
    }
    if (world_rank == 0)
        MPI_Send(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    assert_ok(gsq_wait(&request));
    ck_assert_double_lt(job_error(values, 0, 0, N, 1), 0.02);
    free(values);
    job_close(ctx);
}
END_TEST

START_TEST(a_timeout_is_an_error_and_the_context_can_be_destroyed)
{
    gsq_context *ctx = job_open(FLAT, "timeout=0.3");
    float value = 5;
    if (world_rank == 0) {
        assert_fails(gsq_allreduce(ctx, "loss", MPI_IN_PLACE, &value, 1, GSQ_F32, GSQ_SUM),
                     GSQ_ERR_TIMEOUT, "tensor 'loss': ranks 1-2 have not arrived");
        assert_fails(gsq_forget(ctx, NULL), GSQ_ERR_TIMEOUT, "can only be destroyed");
        ck_assert(value == 5);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    gsq_status status = gsq_destroy(&ctx);
    ck_assert_ptr_null(ctx);
    ck_assert_int_eq(status, world_rank ? GSQ_ERR_TIMEOUT : GSQ_OK);
}
END_TEST

START_TEST(ranks_that_come_too_late_to_destroy_do_not_hang)
{
    gsq_context *ctx = job_open(ONE_HOST, "timeout=0.3");
    if (world_rank != 1)
        assert_fails(gsq_destroy(&ctx), GSQ_ERR_TIMEOUT, "gsq_destroy");
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 1)
        assert_fails(gsq_destroy(&ctx), GSQ_ERR_TIMEOUT, "ranks 0, 2 have not arrived");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("observe");
    TCase *cases = tcase_create("observe");
    tcase_add_test(cases, a_trace_has_every_phase_of_every_rank_for_any_name);
    tcase_add_loop_test(cases, a_reduce_scatter_shows_the_transport_and_its_owners_decoding,
                        ONE_HOST, GRID);
    tcase_add_test(cases, contexts_never_share_a_trace_file);
    tcase_add_test(cases, a_trace_that_cannot_be_written_fails_creation);
    tcase_add_test(cases, the_summary_has_the_true_error_and_ratio);
    tcase_add_test(cases, older_and_newer_callers_get_their_statistics);
    tcase_add_loop_test(cases, a_stall_names_the_tensor_and_the_missing_rank, GRID, PAIRS);
    tcase_add_test(cases, a_timeout_is_an_error_and_the_context_can_be_destroyed);
    tcase_add_test(cases, ranks_that_come_too_late_to_destroy_do_not_hang);
    suite_add_tcase(suite, cases);
    return suite;
}
