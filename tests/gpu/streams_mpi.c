/* A reduction takes its place in the caller's stream, and leaves the caller's CUDA state alone. */
#include "gpu/twins.h"

const char test_rank_counts[] = "2 3";

static const char *const modes[] = {"progress=thread", "progress=caller",
                                    "progress=caller, stall=off"};

/* Queues the input on a stream, behind enough work that a real GPU has not got to it either. */
static void *upload_late(const twins *t, CUstream stream)
{
    enum { BALLAST = 64 << 20 };
    static void *ballast;
    const gsq_cuda *cuda = gsq_cuda_driver();
    if (!cuda_mock() && !ballast)
        ballast = cuda_alloc(BALLAST * sizeof(float));
    size_t bytes = 0;
    for (size_t i = 0; i < t->count; i++)
        bytes += tensor_bytes(&t->host[i]);
    char *pinned;
    CUDA_MUST(cuda->MemHostAlloc((void **)&pinned, bytes, 0));
    for (int i = 0; ballast && i < 200; i++)
        CUDA_MUST(cuda->MemsetD32Async((uintptr_t)ballast, 0, BALLAST, stream));
    for (size_t i = 0, at = 0; i < t->count; at += tensor_bytes(&t->host[i++])) {
        memcpy(pinned + at, t->host[i].data, tensor_bytes(&t->host[i]));
        CUDA_MUST(cuda->MemcpyAsync((uintptr_t)t->gpu[i].data, (uintptr_t)(pinned + at),
                                    tensor_bytes(&t->host[i]), stream));
    }
    return pinned;
}

static CUstream new_stream(void)
{
    CUstream stream;
    CUDA_MUST(gsq_cuda_driver()->StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
    return stream;
}

static twins open_model(const char *mode)
{
    char options[100];
    snprintf(options, sizeof options, "int4, %s", mode);
    twins t = twins_open(FLAT, options);
    twins_add(&t, "w", GSQ_F32, 9000, 0, true);
    twins_add(&t, "bias", GSQ_F32, 50, 0, true);
    return t;
}

START_TEST(input_is_read_after_the_streams_work)
{
    twins t = open_model(modes[_i / 2]);
    CUstream stream = _i % 2 ? new_stream() : NULL;
    if (stream)
        assert_ok(gsq_set_stream(t.gpu_context, stream));
    for (int step = 0; step < 2; step++) {
        twins_fill(&t);
        void *pinned = upload_late(&t, stream);
        assert_ok(gsq_allreduce_many(t.gpu_context, t.gpu, t.count, GSQ_SUM));
        assert_ok(gsq_allreduce_many(t.host_context, t.host, t.count, GSQ_SUM));
        twins_assert_equal(&t);
        CUDA_MUST(gsq_cuda_driver()->MemFreeHost(pinned));
    }
    if (stream)
        CUDA_MUST(gsq_cuda_driver()->StreamDestroy(stream));
    twins_close(&t);
}
END_TEST

START_TEST(each_request_keeps_the_stream_of_its_call)
{
    twins t = open_model(modes[_i]);
    twins_fill(&t);
    CUstream streams[2];
    gsq_request *requests[2];
    void *pinned[2];
    for (size_t i = 0; i < 2; i++) {
        twins one = {.count = 1, .host = {t.host[i]}, .gpu = {t.gpu[i]}};
        pinned[i] = upload_late(&one, streams[i] = new_stream());
        assert_ok(gsq_set_stream(t.gpu_context, streams[i]));
        assert_ok(gsq_iallreduce_many(t.gpu_context, &t.gpu[i], 1, GSQ_SUM, &requests[i]));
    }
    assert_ok(gsq_set_stream(t.gpu_context, NULL));
    for (int done = 0; !done;)
        assert_ok(gsq_test(&requests[1], &done));
    assert_ok(gsq_wait(&requests[0]));
    for (size_t i = 0; i < 2; i++) {
        assert_ok(gsq_allreduce_many(t.host_context, &t.host[i], 1, GSQ_SUM));
        CUDA_MUST(gsq_cuda_driver()->StreamDestroy(streams[i]));
        CUDA_MUST(gsq_cuda_driver()->MemFreeHost(pinned[i]));
    }
    twins_assert_equal(&t);
    twins_close(&t);
}
END_TEST

START_TEST(the_buffers_own_context_is_used)
{
    const gsq_cuda *cuda = cuda_use(0);
    twins t = open_model(modes[0]);
    twins_fill(&t);
    twins_upload(&t);
    CUcontext after;
    CUDA_MUST(cuda->CtxSetCurrent(NULL));
    assert_ok(gsq_allreduce_many(t.gpu_context, t.gpu, t.count, GSQ_SUM));
    CUDA_MUST(cuda->CtxGetCurrent(&after));
    ck_assert_ptr_null(after);
    cuda_use(0);
    assert_ok(gsq_allreduce_many(t.host_context, t.host, t.count, GSQ_SUM));
    twins_assert_equal(&t);
    twins_close(&t);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gpu streams");
    TCase *tcase = tcase_create("streams");
    tcase_add_loop_test(tcase, input_is_read_after_the_streams_work, 0, 2 * GSQ_COUNT_OF(modes));
    tcase_add_loop_test(tcase, each_request_keeps_the_stream_of_its_call, 0, GSQ_COUNT_OF(modes));
    tcase_add_test(tcase, the_buffers_own_context_is_used);
    suite_add_tcase(suite, tcase);
    return suite;
}
