/* Reductions of device memory give the bytes that host memory gives. */
#include "codecs/built_in.h"
#include "gpu/twins.h"

#include "kernels/lane.h"

const char test_rank_counts[] = "1 2 3 4";

static const char *const codecs[] = {"bf16",
                                     "fp16",
                                     "int8",
                                     "int4",
                                     "onebit",
                                     "rot05",
                                     "rot1",
                                     "rot2",
                                     "rot4",
                                     "int8, feedback=on",
                                     "rot1, return_bits=4"};

/* Whether the ranks of a host add in its memory. */
static bool has_two_levels(layout where)
{
    return (where == INTERLEAVED || where == PAIRS) && world_size > 2;
}

/* A real GPU has time for tensors that fill the window at its usual size. */
static size_t size_factor(void)
{
    return cuda_mock() ? 1 : 40;
}

static void add_model(twins *t, bool on_gpu)
{
    twins_add(t, "matrix", GSQ_F32, 61 * size_factor(), 147, on_gpu);
    twins_add(t, "bias", GSQ_F32, 61, 0, on_gpu);
    twins_add(t, "bf16", GSQ_BF16, 4500 * size_factor(), 0, on_gpu);
    twins_add(t, "host", GSQ_F32, 4200, 0, false);
    twins_add(t, "f16", GSQ_F16, 17, 256, on_gpu);
    twins_add(t, NULL, GSQ_F64, 1, 0, on_gpu);
    twins_add(t, "empty", GSQ_F32, 0, 0, on_gpu);
}

START_TEST(kernels_give_the_hosts_bytes)
{
    for (layout where = ONE_HOST; where <= GRID; where++) {
        if (where == GRID && world_size < 4)
            continue;
        twins t = twins_open(where, codecs[_i]);
        bool on_gpu = where != FLAT || world_rank != 1; /* so one job mixes CPU and GPU ranks */
        add_model(&t, on_gpu);
        twins_run(&t, 1, GSQ_MEAN);
        twins_run(&t, 1, GSQ_SUM);
        twins_assert_memory(&t, "matrix", on_gpu ? "gpu" : "host");
        twins_assert_memory(&t, "f16", on_gpu ? "gpu" : "host");
        twins_assert_memory(&t, "bias", on_gpu ? "staged" : "host");
        twins_assert_memory(&t, "host", "host");
        ck_assert_uint_eq(job_stats(t.gpu_context).sent_bytes,
                          job_stats(t.host_context).sent_bytes);
        twins_close(&t);
    }
}
END_TEST

START_TEST(default_messages_and_mixed_codecs_work)
{
    cuda_use(0);
    twins t = {.scale = 1};
    const char *options = "rot2, topology=flat, threads=2; b: onebit; c: topk; d: int8";
    assert_ok(gsq_create(MPI_COMM_WORLD, options, &t.host_context));
    assert_ok(gsq_create(MPI_COMM_WORLD, options, &t.gpu_context));
    twins_add(&t, "a", GSQ_F32, 100 * size_factor(), 1000, true);
    twins_add(&t, "b", GSQ_F32, 40000 * size_factor(), 0, true);
    twins_add(&t, "c", GSQ_F32, 40000, 0, true);
    twins_add(&t, "d", GSQ_BF16, 70000 * size_factor(), 0, true);
    twins_run(&t, 2, GSQ_MEAN);
    twins_close(&t);
}
END_TEST

static const struct {
    const char *options, *reason;
} staged[] = {
    {"none", "exactly"},
    {"int8, range=asymmetric", "default block"},
    {"int4, rounding=stochastic", "default block"},
    {"onebit, block=64", "default block"},
    {"int8, clip=1", "clips"},
    {"onebit, momentum=0.9", "momentum"},
    {"int4, gpu_staging=on", "are off"},
};

START_TEST(the_rest_is_staged)
{
    twins t = twins_open(_i % 2 ? ONE_HOST : FLAT, staged[_i].options);
    add_model(&t, true);
    twins_run(&t, 2, GSQ_MEAN);
    twins_assert_memory(&t, "matrix", "staged");
    const char *reason = job_tensor_stats(t.gpu_context, "matrix").staged_because;
    ck_assert_msg(strstr(reason, staged[_i].reason), "staged because %s", reason);
    twins_close(&t);
}
END_TEST

static void compare_on(layout where, const char *codec)
{
    twins t = twins_open(where, codec);
    add_model(&t, true);
    twins_add(&t, "f64", GSQ_F64, 5000, 0, true);
    twins_run(&t, 2, GSQ_MEAN);
    twins_assert_memory(&t, "f64", "staged");
    if (has_two_levels(where) && strcmp(codec, "powersgd") != 0)
        twins_assert_memory(&t, "matrix", "staged");
    twins_close(&t);
}

/* onebit stands for the codecs that have kernels. */
START_TEST(every_codec_works_on_every_layout)
{
    for (size_t i = 0; i < gsq_built_in_count(); i++)
        if (!gsq_codec_has_kernels(gsq_built_in_at(i)))
            compare_on((layout)_i, gsq_built_in_at(i)->name);
    compare_on((layout)_i, "adaptive");
    compare_on((layout)_i, "onebit");
}
END_TEST

START_TEST(auto_samples_device_memory)
{
    twins t = twins_open(FLAT, "auto, error=0.02");
    twins_add(&t, "w", GSQ_F32, 30000, 0, true);
    twins_run(&t, 1, GSQ_SUM); /* later steps depend on the clock */
    ck_assert_str_eq(job_tensor_stats(t.gpu_context, "w").codec, world_size > 1 ? "int8" : "none");
    twins_close(&t);
}
END_TEST

START_TEST(the_summary_names_what_was_staged)
{
    twins t = twins_open(FLAT, "int4, summary=on");
    add_model(&t, true);
    twins_run(&t, 1, GSQ_SUM);
    gsq_tensor_stats ours = job_tensor_stats(t.gpu_context, "matrix");
    ck_assert(ours.error > 0 && ours.error == job_tensor_stats(t.host_context, "matrix").error);
    job_capture_stderr();
    assert_ok(gsq_print_summary(t.gpu_context, stderr));
    twins_close(&t);
    char *text = job_captured_stderr();
    ck_assert_msg(strstr(text, "3 encoded there, 1 staged") &&
                      strstr(text, "# staged (it is summed exactly): bias\n"),
                  "%s", text);
    free(text);
}
END_TEST

START_TEST(only_encodings_cross_to_the_host)
{
    mock_cuda_controls *mock = cuda_mock();
    twins t = twins_open(FLAT, "onebit");
    twins_add(&t, "w", GSQ_F32, 20000, 0, true);
    twins_run(&t, 1, GSQ_SUM);
    size_t copied = mock->copied_bytes, launches = mock->launches;
    assert_ok(gsq_allreduce_many(t.gpu_context, t.gpu, 1, GSQ_SUM));
    ck_assert_uint_eq(mock->copied_bytes, copied);
    ck_assert_uint_gt(mock->launches, launches);
    twins_close(&t);
}
END_TEST

START_TEST(many_tensors_take_no_more_launches_than_one)
{
    size_t launches[2];
    for (size_t split = 0; split < 2; split++) {
        twins t = twins_open(FLAT, "onebit");
        for (size_t i = 0; i < (split ? MOST_TWINS : 1); i++)
            twins_add(&t, &"abcdefgh"[i], GSQ_F32, split ? 4096 : 4096 * MOST_TWINS, 0, true);
        twins_run(&t, 1, GSQ_SUM);
        size_t before = cuda_mock()->launches;
        twins_run(&t, 1, GSQ_SUM);
        launches[split] = cuda_mock()->launches - before;
        twins_close(&t);
    }
    ck_assert_uint_le(launches[1], launches[0]);
}
END_TEST

START_TEST(small_tensors_share_their_copies)
{
    enum { TENSORS = 600, LENGTH = 33, COUNT = TENSORS * LENGTH };
    cuda_use(0);
    gsq_context *ctx = job_open(FLAT, "int8");
    float *values = job_inputs(0, COUNT), *on_gpu = cuda_upload(values, COUNT * sizeof *values);
    gsq_tensor tensors[TENSORS];
    for (size_t i = 0; i < TENSORS; i++)
        tensors[i] = job_tensor(NULL, on_gpu + i * LENGTH, LENGTH);
    size_t copied = cuda_mock() ? cuda_mock()->copied_bytes : 0;
    assert_ok(gsq_allreduce_many(ctx, tensors, TENSORS, GSQ_SUM));
    ck_assert(!cuda_mock() || cuda_mock()->copied_bytes == copied);
    cuda_copy(values, on_gpu, COUNT * sizeof *values);
    ck_assert_double_lt(job_error(values, 0, 0, COUNT, 1), 1e-6);
    job_close(ctx);
    cuda_free(on_gpu);
    free(values);
}
END_TEST

START_TEST(inf_and_nan_reach_every_rank)
{
    twins t = twins_open(_i % 2 ? ONE_HOST : GRID, codecs[_i]);
    twins_add(&t, "spoilt", GSQ_F32, 70, 100, true);
    twins_add(&t, "sound", GSQ_BF16, 4200, 0, true);
    twins_fill(&t);
    float *values = t.host[0].data;
    if (world_rank == world_size - 1)
        values[5000] = _i % 3 ? NAN : INFINITY;
    twins_upload(&t);
    twins_reduce(&t, GSQ_SUM);
    ck_assert(isnan(values[5000]));
    ck_assert_uint_eq(job_stats(t.gpu_context).nonfinite, 1);
    twins_run(&t, 1, GSQ_SUM);
    ck_assert(all_finite(values, 7000));
    twins_close(&t);
}
END_TEST

START_TEST(f16_saturates_as_on_the_host)
{
    twins t = twins_open(FLAT, _i ? "onebit" : "rot05");
    twins_add(&t, "w", GSQ_F16, 5000, 0, true);
    uint16_t *values = t.host[0].data;
    size_t saturated = 0;
    job_capture_stderr();
    for (int step = 0; step < 6; step++) {
        for (size_t i = 0; i < 5000; i++) /* a few large values pile up in a residual */
            values[i] = gsq_to_f16((i % 512 < 250 + i % 7 ? 1.0F
                                    : i % 3               ? -1.0F
                                                          : 0.3F) *
                                   (i % 5 ? 64000.0F : 20000.0F) / (float)world_size);
        twins_upload(&t);
        twins_reduce(&t, GSQ_SUM);
        for (size_t i = 0; i < 5000; i++)
            saturated += (values[i] & 0x7fff) == gsq_to_f16(65504);
    }
    free(job_captured_stderr());
    ck_assert_uint_gt(saturated, 0);
    twins_close(&t);
}
END_TEST

typedef enum { APART, IN_PLACE, OWN_PART, TO_HOST, FROM_HOST, FORMS } form;

static void *choose_output(form how, float *input, size_t begin, float *on_host, float *on_gpu)
{
    return how == IN_PLACE   ? input
           : how == OWN_PART ? input + begin
           : how == TO_HOST  ? on_host
                             : on_gpu;
}

/* Shards grow with the rank, so that those moved in place overlap their places. */
static void scatter_both(twins *t, form how, bool spoilt)
{
    size_t counts[8], total = 0, begin = 0;
    for (int rank = 0; rank < world_size; total += counts[rank++]) {
        counts[rank] = rank == 2 ? 0 : 4100 + 1001 * (size_t)rank;
        begin += rank < world_rank ? counts[rank] : 0;
    }
    size_t bytes = counts[world_rank] * sizeof(float);
    float *input = job_inputs(t->step++, total), *expected = job_alloc(bytes, 1);
    input[0] = spoilt ? NAN : input[0];
    float *device_input = cuda_upload(input, total * sizeof *input);
    float *actual = job_alloc(bytes, 1), *device_output = cuda_alloc(bytes);
    void *output = choose_output(how, device_input, begin, actual, device_output);
    const void *send = how == IN_PLACE ? MPI_IN_PLACE : how == FROM_HOST ? input : device_input;
    assert_ok(gsq_reduce_scatter(t->host_context, "w", input, expected, counts, GSQ_F32, GSQ_MEAN));
    gsq_request *request;
    assert_ok(gsq_ireduce_scatter(t->gpu_context, "w", send, output, counts, GSQ_F32, GSQ_MEAN,
                                  &request));
    assert_ok(gsq_wait(&request));
    if (output != actual)
        cuda_copy(actual, output, bytes);
    ck_assert_msg(memcmp(actual, expected, bytes) == 0, "form %d differs", how);
    cuda_free(device_input);
    cuda_free(device_output);
    free(input);
    free(expected);
    free(actual);
}

/* Each rank's rows of two matrices, in a buffer that holds them rank by rank. */
static void scatter_and_gather(gsq_context *ctx, float *gradients, float *weights, size_t own)
{
    enum { WIDTH = 48 };
    size_t ranks = (size_t)world_size, rows = own / WIDTH * ranks;
    float *part = weights + 2 * own * (size_t)world_rank;
    gsq_shard shards[] = {{part, NULL}, {part + own, NULL}};
    gsq_tensor tensors[] = {{"a", gradients, GSQ_F32, 2, {rows, WIDTH}, 0, {0}},
                            {"b", gradients + own * ranks, GSQ_F32, 2, {rows, WIDTH}, 0, {0}}};
    assert_ok(gsq_reduce_scatter_many(ctx, tensors, shards, 2, GSQ_MEAN));
    tensors[0].data = weights;
    tensors[1].data = weights + own;
    assert_ok(gsq_allgather_many(ctx, tensors, shards, 2, 2 * own * sizeof(float)));
}

START_TEST(many_shards_are_scattered_and_gathered)
{
    enum { OWN = 48 * 101 };
    twins t = twins_open((layout)_i, "rot4; a: allgather=int8; b: int8");
    size_t count = (size_t)world_size * 2 * OWN, bytes = count * sizeof(float);
    float *input = job_inputs(0, count), *expected = job_alloc(bytes, 1);
    float *device_input = cuda_upload(input, bytes), *device_output = cuda_alloc(bytes);
    scatter_and_gather(t.host_context, input, expected, OWN);
    scatter_and_gather(t.gpu_context, device_input, device_output, OWN);
    cuda_copy(input, device_output, bytes);
    ck_assert(memcmp(input, expected, bytes) == 0);
    cuda_free(device_input);
    cuda_free(device_output);
    free(input);
    free(expected);
    twins_close(&t);
}
END_TEST

START_TEST(reduce_scatter_takes_every_form)
{
    static const char *const options[] = {"onebit", "rot2", "int4", "powersgd", "topk"};
    twins t = twins_open((layout)_i, options[_i]);
    for (form how = APART; how < FORMS; how++)
        scatter_both(&t, how, false);
    scatter_both(&t, IN_PLACE, true);
    scatter_both(&t, APART, true);
    scatter_both(&t, APART, false);
    if (_i <= GRID)
        twins_assert_memory(&t, "w", "gpu");
    twins_close(&t);
}
END_TEST

START_TEST(send_is_left_alone)
{
    twins t = twins_open(FLAT, _i ? "int8" : "none");
    twins_add(&t, "send", GSQ_F32, 6000, 0, true);
    twins_add(&t, "recv", GSQ_F32, 6000, 0, true);
    twins_fill(&t);
    twins_upload(&t);
    assert_ok(
        gsq_allreduce(t.host_context, "w", t.host[0].data, t.host[1].data, 6000, GSQ_F32, GSQ_SUM));
    assert_ok(
        gsq_allreduce(t.gpu_context, "w", t.gpu[0].data, t.gpu[1].data, 6000, GSQ_F32, GSQ_SUM));
    twins_assert_equal(&t);
    twins_close(&t);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gpu sums");
    TCase *tcase = tcase_create("sums");
    tcase_add_loop_test(tcase, kernels_give_the_hosts_bytes, 0, GSQ_COUNT_OF(codecs));
    tcase_add_test(tcase, default_messages_and_mixed_codecs_work);
    tcase_add_loop_test(tcase, the_rest_is_staged, 0, GSQ_COUNT_OF(staged));
    tcase_add_loop_test(tcase, every_codec_works_on_every_layout, 0, LAYOUTS);
    tcase_add_test(tcase, auto_samples_device_memory);
    tcase_add_test(tcase, the_summary_names_what_was_staged);
    if (cuda_mock() && world_size == 1) /* with more, the launches follow the messages' arrival */
        tcase_add_test(tcase, many_tensors_take_no_more_launches_than_one);
    if (cuda_mock())
        tcase_add_test(tcase, only_encodings_cross_to_the_host);
    tcase_add_test(tcase, small_tensors_share_their_copies);
    tcase_add_loop_test(tcase, inf_and_nan_reach_every_rank, 0, GSQ_COUNT_OF(codecs));
    tcase_add_loop_test(tcase, f16_saturates_as_on_the_host, 0, 2);
    tcase_add_loop_test(tcase, many_shards_are_scattered_and_gathered, 0, LAYOUTS);
    tcase_add_loop_test(tcase, reduce_scatter_takes_every_form, 0, LAYOUTS);
    tcase_add_loop_test(tcase, send_is_left_alone, 0, 2);
    suite_add_tcase(suite, tcase);
    return suite;
}
