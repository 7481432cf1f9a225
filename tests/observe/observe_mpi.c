/* Traces, the summary, stall warnings and timeouts. Jansson is the judge of the JSON. */
#include "support/job.h"

#include <jansson.h>
#include <locale.h>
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

static json_int_t whole(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    ck_assert_msg(json_is_integer(value), "%s", key);
    return json_integer_value(value);
}

static bool is(const json_t *event, const char *key, const char *text)
{
    return strcmp(field(event, key), text) == 0;
}

static json_int_t end_of(const json_t *slice)
{
    return whole(slice, "ts") + whole(slice, "dur");
}

/* A rank's slices of that name, without those that only resume an interrupted one. */
static int count_spans(const json_t *trace, int rank, const char *name)
{
    char title[32];
    snprintf(title, sizeof title, "rank %d", rank);
    json_int_t process = -1;
    int spans = 0;
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(trace, "traceEvents"), i, event)
    {
        const json_t *args = json_object_get(event, "args");
        if (is(event, "name", "process_name") && is(args, "name", title))
            process = whole(event, "pid");
        spans += args && is(event, "name", name) && whole(event, "pid") == process;
    }
    return spans;
}

/* Perfetto drops a slice that overlaps another of its track without nesting. */
static void assert_slices_nest(const json_t *events)
{
    size_t i, j;
    const json_t *a, *b;
    json_array_foreach(events, i, a)
    {
        if (!is(a, "ph", "X"))
            continue;
        json_int_t track = whole(a, "tid"), begin = whole(a, "ts"), end = end_of(a);
        ck_assert_int_le(begin, end);
        json_array_foreach(events, j, b)
        {
            json_int_t other = json_integer_value(json_object_get(b, "ts"));
            if (begin < other && other < end && whole(b, "tid") == track)
                ck_assert_int_le(end_of(b), end);
        }
    }
}

/* Steps follow each other without a gap. */
static int count_steps(const json_t *events)
{
    int steps = 0;
    json_int_t end = 0;
    size_t i;
    const json_t *event;
    json_array_foreach(events, i, event)
    {
        char name[32];
        snprintf(name, sizeof name, "step %d", steps);
        if (strncmp(field(event, "name"), "step ", 5) != 0)
            continue;
        ck_assert_str_eq(field(event, "name"), name);
        ck_assert(!steps++ || whole(event, "ts") == end);
        end = end_of(event);
    }
    return steps;
}

/* Every track in use has a name. */
static size_t count_tracks(const json_t *events)
{
    bool named[100] = {0};
    size_t i, tracks = 0;
    const json_t *event;
    json_array_foreach(events, i, event)
    {
        json_int_t track = whole(event, "tid");
        ck_assert_int_lt(track, 100);
        if (is(event, "name", "thread_name"))
            tracks += named[track] = true;
        ck_assert(is(event, "ph", "M") || (is(event, "ph", "X") && named[track]));
    }
    return tracks;
}

START_TEST(a_trace_has_few_tracks_and_a_slice_for_each_step)
{
    enum { TENSORS = 24, STEPS = 3, SIZE = 5000 };
    make_folder();
    gsq_context *ctx =
        job_open(FLAT, "trace=%s/t.json, segment=2k; *1: topk; *2: powersgd; *3: none", folder);
    char names[TENSORS][8];
    gsq_tensor tensors[TENSORS];
    for (int step = 0; step < STEPS; step++) {
        float *values = job_inputs(step, TENSORS * SIZE);
        for (int t = 0; t < TENSORS; t++) {
            snprintf(names[t], sizeof names[t], "w%d", t);
            tensors[t] =
                (gsq_tensor){names[t], values + t * SIZE, GSQ_F32, 2, {50, SIZE / 50}, 0, {0}};
        }
        assert_ok(gsq_allreduce_many(ctx, tensors, TENSORS / 2, GSQ_SUM));
        assert_ok(gsq_allreduce_many(ctx, tensors + TENSORS / 2, TENSORS / 2, GSQ_SUM));
        free(values);
    }
    json_t *trace = world_rank == 0 ? load_trace("t.json", true) : NULL;
    if (trace) {
        const json_t *events = json_object_get(trace, "traceEvents");
        ck_assert_uint_eq(count_tracks(events), 1 + 4 * (size_t)world_size);
        ck_assert_int_eq(count_steps(events), STEPS);
        ck_assert_int_eq(count_spans(trace, world_size - 1, "call"), 2 * STEPS);
        for (int t = 0; t < TENSORS; t++) {
            char name[32];
            snprintf(name, sizeof name, "wire w%d", t);
            ck_assert_int_eq(count_spans(trace, 1, name), STEPS);
        }
        assert_slices_nest(events);
    }
    json_decref(trace);
    job_close(ctx);
    rmdir(folder);
}
END_TEST

START_TEST(a_trace_has_every_phase_of_every_rank_for_any_name)
{
    static const char *const phases[] = {"encode", "wire", "decode"};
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
    for (int i = 0; trace && i < world_size * 3 * 3; i++) {
        char name[100];
        snprintf(name, sizeof name, "%s %s", phases[i % 3], names[i / 3 % 3][1]);
        ck_assert_msg(count_spans(trace, i / 9, name) == 2, "rank %d: %s", i / 9, name);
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
        float *values = job_inputs(0, N);
        job_sum(ctx[i], files[i], values, N);
        free(values);
    }
    char *said = job_captured_stderr();
    job_close(ctx[1]);
    job_close(ctx[2]);
    ck_assert((strstr(said, "t.2.json") != NULL) == (world_rank == 0));
    for (int i = 0; i < 3 && world_rank == 0; i++) {
        char name[32];
        snprintf(name, sizeof name, "wire %s", files[i]);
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

static json_t *stats_as_json(gsq_context *ctx)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    assert_ok(gsq_print_stats_json(ctx, out));
    fclose(out);
    ck_assert_ptr_eq(strchr(text, '\n'), text + size - 1);
    json_error_t error;
    json_t *stats = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    ck_assert_msg(stats, "%s: %s", error.text, text);
    free(text);
    return stats;
}

static double real(const json_t *object, const char *key)
{
    ck_assert_msg(json_is_number(json_object_get(object, key)), "%s", key);
    return json_number_value(json_object_get(object, key));
}

START_TEST(json_has_the_statistics_of_any_name_in_any_locale)
{
    static const char name[] = "q\"\\\n\x1b\xff\xc3\xa9";
    gsq_context *ctx = job_open(FLAT, "int4, fanout=7; b: none");
    json_t *empty = stats_as_json(ctx);
    ck_assert_uint_eq(json_array_size(json_object_get(empty, "tensors")), 0);
    json_decref(empty);
    float *values = job_inputs(0, N);
    job_sum(ctx, name, values, N);
    job_sum(ctx, "b", values, N);
    free(values);
    setlocale(LC_NUMERIC, ""); /* tests/options/locale.sh gives it a decimal comma */
    const char *point = getenv("GSQ_TEST_DECIMAL_POINT");
    ck_assert(!point || !strcmp(localeconv()->decimal_point, point));
    json_t *all = stats_as_json(ctx);
    setlocale(LC_NUMERIC, "C");

    ck_assert(is(all, "schema", "gradsqueeze.stats") && whole(all, "version") == 1);
    ck_assert(whole(all, "rank") == world_rank && whole(all, "ranks") == world_size);
    ck_assert_str_eq(field(all, "rules"), "codec=int4; b: codec=none");
    ck_assert_str_eq(field(json_object_get(all, "settings"), "fanout"), "7");
    gsq_stats total = {.size = sizeof total};
    assert_ok(gsq_get_stats(ctx, &total));
    const json_t *totals = json_object_get(all, "totals");
    ck_assert_int_eq(whole(totals, "calls"), 2);
    ck_assert_int_eq(whole(totals, "input_bytes"), 2 * N * sizeof(float));
    ck_assert(real(totals, "seconds") == total.seconds);
    ck_assert(real(totals, "wait_seconds") > 0 && real(totals, "wait_seconds") < total.seconds);

    const json_t *tensors = json_object_get(all, "tensors"), *first = json_array_get(tensors, 0);
    gsq_tensor_stats stats = job_tensor_stats(ctx, name);
    ck_assert_uint_eq(json_array_size(tensors), 2);
    ck_assert_str_eq(field(first, "name"), "q\"\\\n\x1b\xef\xbf\xbd\xc3\xa9");
    ck_assert(is(first, "codec", "int4") && whole(first, "count") == N);
    ck_assert_int_eq(whole(first, "sent_bytes"), (json_int_t)stats.sent_bytes);
    ck_assert(real(first, "residual_norm") == stats.residual_norm && stats.residual_norm > 0);
    ck_assert(json_is_null(json_object_get(first, "error")));
    json_decref(all);
    assert_fails(gsq_print_stats_json(ctx, NULL), GSQ_ERR_ARGUMENT, "NULL");
    job_close(ctx);
}
END_TEST

START_TEST(report_only_says_where_the_time_went)
{
    job_capture_stderr();
    gsq_context *ctx = job_open(FLAT, "report=only, report_file=unused.json");
    assert_ok(gsq_set_options(ctx, "int4"));
    float value = 0;
    job_sum(ctx, "w", &value, 1);
    job_close(ctx);
    char *said = job_captured_stderr();
    ck_assert((strstr(said, "1 exact calls took") != NULL) == (world_rank == 0));
    ck_assert((strstr(said, "write report_file") != NULL) == (world_rank == 0));
    free(said);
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
    tcase_add_test(cases, a_trace_has_few_tracks_and_a_slice_for_each_step);
    tcase_add_test(cases, report_only_says_where_the_time_went);
    tcase_add_test(cases, contexts_never_share_a_trace_file);
    tcase_add_test(cases, a_trace_that_cannot_be_written_fails_creation);
    tcase_add_test(cases, the_summary_has_the_true_error_and_ratio);
    tcase_add_test(cases, older_and_newer_callers_get_their_statistics);
    tcase_add_loop_test(cases, a_stall_names_the_tensor_and_the_missing_rank, GRID, PAIRS);
    tcase_add_test(cases, a_timeout_is_an_error_and_the_context_can_be_destroyed);
    tcase_add_test(cases, ranks_that_come_too_late_to_destroy_do_not_hang);
    suite_add_tcase(suite, cases);
    TCase *json = tcase_create("json");
    tcase_add_test(json, json_has_the_statistics_of_any_name_in_any_locale);
    suite_add_tcase(suite, json);
    return suite;
}
