/* Each kind of CUDA memory is handled or refused, and a GPU that fails hangs no rank. */
#include "core/context.h"
#include "gpu/twins.h"

#include <gradsqueeze/message.h>
#include <gradsqueeze/quant.h>

const char test_rank_counts[] = "2 3";

enum { COUNT = 6000, BYTES = COUNT * sizeof(float) };

/* Must run first. */
START_TEST(host_memory_never_initialises_cuda)
{
    mock_cuda_controls *mock = cuda_mock();
    gsq_context *ctx = job_open(FLAT, "onebit");
    float *values = job_inputs(0, COUNT);
    ck_assert_ptr_nonnull(gsq_cuda_driver());
    job_sum(ctx, "w", values, COUNT);
    job_close(ctx);
    ck_assert(!mock->initialised);
    free(values);
}
END_TEST

static twins open_model(const char *options)
{
    twins t = twins_open(FLAT, options);
    twins_add(&t, "w", GSQ_F32, 60, COUNT / 60, true);
    twins_add(&t, "bias", GSQ_F32, 50, 0, true);
    return t;
}

/* Runs two steps with the first tensor in other memory. */
static void run_in(void *memory, const char *expected)
{
    twins t = open_model("onebit");
    void *own = t.gpu[0].data;
    t.gpu[0].data = memory;
    twins_run(&t, 2, GSQ_SUM);
    twins_assert_memory(&t, "w", expected);
    t.gpu[0].data = own;
    twins_close(&t);
}

/* All ranks get the error, and afterwards the twins still agree: nothing was touched. */
static void assert_refused(twins *t, void *memory, gsq_status status, const char *words)
{
    gsq_tensor tensors[] = {t->gpu[1], t->gpu[0]};
    tensors[1].data = memory && world_rank == 1 ? memory : tensors[1].data;
    assert_fails(gsq_allreduce_many(t->gpu_context, tensors, 2, GSQ_SUM), status, words);
    twins_assert_equal(t);
}

START_TEST(managed_memory_is_device_memory)
{
    CUdeviceptr memory;
    cuda_use(0);
    CUDA_CALL(cuMemAllocManaged, (CUdeviceptr *, size_t, unsigned), &memory, BYTES, 1);
    run_in((void *)(uintptr_t)memory, "gpu");
    cuda_free((void *)(uintptr_t)memory);
}
END_TEST

START_TEST(pinned_memory_is_host_memory)
{
    void *memory;
    CUDA_MUST(cuda_use(0)->MemHostAlloc(&memory, BYTES, 0));
    run_in(memory, "host");
    CUDA_MUST(gsq_cuda_driver()->MemFreeHost(memory));
}
END_TEST

/* From cuda.h, for the virtual memory calls. */
enum { ON_DEVICE = 1, ON_HOST_NODE = 3, VIRTUAL_BYTES = 2 << 20 };
typedef struct {
    int type, id;
} place;

static void grant(void *memory, int to)
{
    const struct {
        place where;
        int flags;
    } access = {{to, 0}, 3};
    CUDA_CALL(cuMemSetAccess, (CUdeviceptr, size_t, const void *, size_t), (uintptr_t)memory,
              VIRTUAL_BYTES, &access, 1);
}

static void *create_virtual(int where)
{
    const struct {
        int type, handle_types;
        place where;
        void *unused[2];
    } properties = {.type = 1, .where = {where, 0}};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    CUDA_CALL(cuMemCreate, (CUmemGenericAllocationHandle *, size_t, const void *, uint64_t),
              &handle, VIRTUAL_BYTES, &properties, 0);
    CUDA_CALL(cuMemAddressReserve, (CUdeviceptr *, size_t, size_t, CUdeviceptr, uint64_t), &address,
              VIRTUAL_BYTES, 0, 0, 0);
    CUDA_CALL(cuMemMap, (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, uint64_t),
              address, VIRTUAL_BYTES, 0, handle, 0);
    grant((void *)(uintptr_t)address, ON_DEVICE);
    return (void *)(uintptr_t)address;
}

START_TEST(memory_without_a_context_works)
{
    CUdeviceptr pooled;
    cuda_use(0);
    run_in(create_virtual(ON_DEVICE), "gpu");
    CUDA_CALL(cuMemAllocAsync, (CUdeviceptr *, size_t, CUstream), &pooled, BYTES, NULL);
    run_in((void *)(uintptr_t)pooled, "gpu");
}
END_TEST

START_TEST(virtual_host_memory_needs_access_for_the_cpu)
{
    twins t = open_model("onebit");
    twins_run(&t, 1, GSQ_SUM);
    void *memory = create_virtual(ON_HOST_NODE);
    assert_refused(&t, memory, GSQ_ERR_ARGUMENT, "cuMemSetAccess");
    twins_close(&t);
    grant(memory, ON_HOST_NODE);
    run_in(memory, "host");
}
END_TEST

START_TEST(another_cuda_context_is_refused)
{
    twins t = open_model("onebit");
    twins_run(&t, 1, GSQ_SUM);
    CUcontext other;
    CUDA_CALL(cuCtxCreate, (CUcontext *, void *, int, unsigned, CUdevice), &other, NULL, 0, 0, 0);
    void *memory = cuda_alloc(BYTES);
    cuda_use(0);
    assert_refused(&t, memory, GSQ_ERR_ARGUMENT, "another CUDA context");
    twins_run(&t, 1, GSQ_SUM);
    twins_close(&t);
    CUDA_CALL(cuCtxDestroy, (CUcontext), other);
}
END_TEST

START_TEST(each_gpu_needs_its_own_context)
{
    twins t = open_model("onebit");
    twins_run(&t, 1, GSQ_SUM);
    cuda_use(1);
    void *memory = cuda_alloc(BYTES);
    gsq_context *second = job_open(FLAT, "int8");
    CUDA_MUST(gsq_cuda_driver()->MemsetD32Async((uintptr_t)memory, 0, COUNT, NULL));
    cuda_use(0);
    job_sum(second, "w", memory, COUNT);
    ck_assert_str_eq(job_tensor_stats(second, "w").memory, "gpu");
    job_close(second);
    assert_refused(&t, memory, GSQ_ERR_ARGUMENT,
                   "'w' is on GPU 1, but this context works on GPU 0");
    twins_run(&t, 1, GSQ_SUM);
    twins_close(&t);
    cuda_free(memory);
}
END_TEST

START_TEST(a_capturing_stream_is_refused)
{
    twins t = open_model("onebit");
    twins_run(&t, 1, GSQ_SUM);
    CUstream stream;
    void *graph;
    CUDA_MUST(gsq_cuda_driver()->StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
    CUDA_CALL(cuStreamBeginCapture, (CUstream, int), stream, 0);
    assert_ok(gsq_set_stream(t.gpu_context, stream));
    assert_fails(gsq_allreduce_many(t.gpu_context, t.gpu, 2, GSQ_SUM), GSQ_ERR_ARGUMENT, "graph");
    CUDA_CALL(cuStreamEndCapture, (CUstream, void **), stream, &graph);
    twins_run(&t, 1, GSQ_SUM);
    CUDA_MUST(gsq_cuda_driver()->StreamDestroy(stream));
    twins_close(&t);
}
END_TEST

START_TEST(a_capture_on_another_stream_disturbs_nothing)
{
    twins t = open_model("onebit");
    twins_fill(&t);
    twins_upload(&t);
    CUstream stream;
    void *graph;
    CUDA_MUST(gsq_cuda_driver()->StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
    CUDA_CALL(cuStreamBeginCapture, (CUstream, int), stream, 0);
    assert_ok(gsq_allreduce_many(t.gpu_context, t.gpu, t.count, GSQ_SUM));
    CUDA_CALL(cuStreamEndCapture, (CUstream, void **), stream, &graph);
    assert_ok(gsq_allreduce_many(t.host_context, t.host, t.count, GSQ_SUM));
    twins_assert_equal(&t);
    CUDA_MUST(gsq_cuda_driver()->StreamDestroy(stream));
    twins_close(&t);
}
END_TEST

START_TEST(the_callers_context_serves_memory_that_names_none)
{
    CUcontext own;
    CUstream stream;
    CUdeviceptr pooled;
    const gsq_cuda *cuda = cuda_use(0);
    CUDA_CALL(cuCtxCreate, (CUcontext *, void *, int, unsigned, CUdevice), &own, NULL, 0, 0, 0);
    CUDA_MUST(cuda->StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
    CUDA_CALL(cuMemAllocAsync, (CUdeviceptr *, size_t, CUstream), &pooled, BYTES, stream);
    CUDA_MUST(cuda->MemsetD32Async(pooled, 0, COUNT, stream));
    gsq_context *ctx = job_open(FLAT, "int8");
    assert_ok(gsq_set_stream(ctx, stream));
    job_sum(ctx, "w", (float *)(uintptr_t)pooled, COUNT);
    ck_assert_str_eq(job_tensor_stats(ctx, "w").memory, "gpu");
    job_close(ctx);
    CUDA_MUST(cuda->StreamDestroy(stream));
    CUDA_CALL(cuCtxDestroy, (CUcontext), own);
}
END_TEST

/* Freeing waits for the whole device, and so perhaps for another rank. */
START_TEST(memory_is_freed_only_between_reductions)
{
    twins t = open_model("onebit");
    size_t before = cuda_mock()->frees;
    twins_run(&t, 1, GSQ_SUM);
    t.host[0].shape[0] = t.gpu[0].shape[0] = 50;
    twins_add(&t, "larger", GSQ_F32, 10 * COUNT, 0, true);
    twins_run(&t, 1, GSQ_SUM);
    ck_assert_uint_eq(cuda_mock()->frees, before);
    twins_run(&t, 1, GSQ_SUM);
    ck_assert_uint_gt(cuda_mock()->frees, before);
    twins_close(&t);
}
END_TEST

START_TEST(messages_and_quantisation_refuse_device_memory)
{
    static const char words[] = "copy it to the host";
    cuda_use(0);
    gsq_tensor tensor = {.name = "w", .data = job_inputs(0, COUNT), .ndim = 1, .shape = {COUNT}};
    gsq_tensor on_gpu = tensor;
    on_gpu.data = cuda_upload(tensor.data, BYTES);
    gsq_compressor *compressor;
    char message[BYTES];
    size_t size;
    assert_ok(gsq_compressor_create("int8", &compressor));
    assert_fails(gsq_compress(compressor, &on_gpu, message, BYTES, &size), GSQ_ERR_ARGUMENT, words);
    assert_fails(gsq_compress(compressor, &tensor, on_gpu.data, BYTES, &size), GSQ_ERR_ARGUMENT,
                 words);
    assert_ok(gsq_compress(compressor, &tensor, message, BYTES, &size));
    assert_fails(gsq_decompress(message, size, on_gpu.data, COUNT, GSQ_F32), GSQ_ERR_ARGUMENT,
                 words);
    assert_fails(gsq_decompress(on_gpu.data, size, tensor.data, COUNT, GSQ_F32), GSQ_ERR_ARGUMENT,
                 words);
    gsq_metrics metrics = {.size = sizeof metrics};
    assert_fails(gsq_compare(&tensor, &on_gpu, &metrics), GSQ_ERR_ARGUMENT, words);
    assert_ok(gsq_compressor_destroy(&compressor));
    cuda_free(on_gpu.data);
    free(tensor.data);
}
END_TEST

/* Fails each allocation of a step in turn on one rank, until the step needs no more. */
static void step_through_shortages(twins *t)
{
    mock_cuda_controls *mock = cuda_mock();
    twins_fill(t);
    twins_upload(t);
    size_t refusals = 0;
    for (size_t nth = 1;; nth++) {
        mock->allocations_until_failure = world_rank == 1 ? nth : 0;
        gsq_status status = gsq_allreduce_many(t->gpu_context, t->gpu, t->count, GSQ_SUM);
        mock->allocations_until_failure = 0;
        if (status == GSQ_OK)
            break;
        assert_fails(status, GSQ_ERR_MEMORY, "out of memory");
        twins_assert_equal(t);
        refusals++;
    }
    ck_assert_uint_gt(refusals, 0);
    assert_ok(gsq_allreduce_many(t->host_context, t->host, t->count, GSQ_SUM));
    twins_assert_equal(t);
}

START_TEST(a_shortage_on_one_rank_loses_nothing)
{
    static const char *const options[] = {"onebit", "powersgd", "dgc"};
    size_t before = cuda_mock()->live_objects;
    twins t = open_model(options[_i]);
    step_through_shortages(&t);
    twins_add(&t, "more", GSQ_BF16, 90, 100, true);
    step_through_shortages(&t);
    twins_run(&t, 1, GSQ_SUM);
    twins_close(&t);
    ck_assert_uint_eq(cuda_mock()->live_objects, before);
}
END_TEST

/* A residual for the new tensor would take four times what the GPU has left. */
START_TEST(a_full_gpu_loses_nothing)
{
    enum { BLOCK = 1 << 30, MOST_BLOCKS = 1024 };
    twins t = open_model("onebit");
    twins_run(&t, 1, GSQ_SUM);
    gsq_tensor tensors[] = {t.gpu[0],
                            {.name = "huge", .dtype = GSQ_BF16, .ndim = 1, .shape = {BLOCK}}};
    tensors[1].data = cuda_alloc(2 * (size_t)BLOCK);
    MPI_Barrier(MPI_COMM_WORLD);
    CUdeviceptr ballast[MOST_BLOCKS];
    size_t blocks = 0;
    while (world_rank == 1 && blocks < MOST_BLOCKS &&
           !gsq_cuda_driver()->MemAlloc(&ballast[blocks], BLOCK))
        blocks++;
    MPI_Barrier(MPI_COMM_WORLD);
    assert_fails(gsq_allreduce_many(t.gpu_context, tensors, 2, GSQ_SUM), GSQ_ERR_MEMORY,
                 "on GPU 0");
    twins_assert_equal(&t);
    while (blocks)
        CUDA_MUST(gsq_cuda_driver()->MemFree(ballast[--blocks]));
    cuda_free(tensors[1].data);
    twins_run(&t, 1, GSQ_SUM);
    twins_close(&t);
}
END_TEST

START_TEST(wrong_kernels_are_not_used)
{
    twins t = open_model("onebit");
    cuda_mock()->skips_kernels = world_rank == 1;
    job_capture_stderr();
    twins_run(&t, 2, GSQ_SUM);
    char *warning = job_captured_stderr();
    cuda_mock()->skips_kernels = false;
    ck_assert_int_eq(strstr(warning, "known-answer test") != NULL, world_rank == 1);
    twins_assert_memory(&t, "w", world_rank == 1 ? "staged" : "gpu");
    free(warning);
    twins_close(&t);
}
END_TEST

static int count_bytes(void *total, const void *data, size_t size)
{
    (void)data;
    *(size_t *)total += size;
    return 0;
}

/* Whatever a sound rank gets from that step is right, or NaN. */
static void assert_right_or_nan(const twins *t)
{
    float actual[COUNT];
    const float *expected = t->host[0].data;
    cuda_copy(actual, t->gpu[0].data, BYTES);
    for (size_t i = 0; i < COUNT; i++)
        ck_assert(isnan(actual[i]) || actual[i] == expected[i]);
}

/* A staged step only copies in and out. The kernels encode and decode between. */
static const struct {
    const char *options;
    size_t nth_work;
} failures[] = {{"onebit", 1},   {"onebit", 2},   {"onebit", 3}, {"onebit", 4},
                {"powersgd", 1}, {"powersgd", 2}, {"topk", 1},   {"topk", 2}};

START_TEST(a_failing_gpu_hangs_no_rank)
{
    mock_cuda_controls *mock = cuda_mock();
    twins t = open_model(failures[_i].options);
    twins_run(&t, 1, GSQ_SUM);
    twins_fill(&t);
    twins_upload(&t);
    mock->work_until_failure = world_rank == 1 ? failures[_i].nth_work : 0;
    gsq_status status = gsq_allreduce_many(t.gpu_context, t.gpu, t.count, GSQ_SUM);
    assert_ok(gsq_allreduce_many(t.host_context, t.host, t.count, GSQ_SUM));
    if (world_rank == 1)
        assert_fails(status, GSQ_ERR_DEVICE, "GPU 0 has failed");
    else if (status == GSQ_OK)
        assert_right_or_nan(&t);
    ck_assert_int_eq(gsq_allreduce_many(t.gpu_context, t.gpu, t.count, GSQ_SUM), GSQ_ERR_DEVICE);
    job_sum(t.gpu_context, "on the host", t.host[0].data, COUNT);
    size_t written = 0;
    if (strcmp(failures[_i].options, "onebit") == 0)
        assert_fails(gsq_save_to(t.gpu_context, count_bytes, &written), GSQ_ERR_DEVICE, "rank 1");
    mock->work_until_failure = 0;
    mock->failed = false;
    twins_close(&t);
}
END_TEST

/* The failure reaches rank 1 alone, and must not change which requests it runs together. */
START_TEST(a_failing_gpu_hangs_no_later_request)
{
    enum { LATER = 3 };
    mock_cuda_controls *mock = cuda_mock();
    twins t = open_model("topk, progress=caller");
    twins_run(&t, 1, GSQ_SUM);
    mock->work_until_failure = world_rank == 1 ? 2 : 0; /* the copy of the result */
    gsq_request *first, *later[LATER];
    float values[LATER];
    gsq_progress_pause(&t.gpu_context->progress); /* nothing starts until all are posted */
    assert_ok(gsq_iallreduce_many(t.gpu_context, t.gpu, t.count, GSQ_SUM, &first));
    for (int i = 0; i < LATER; i++) {
        values[i] = (float)(i + 1);
        gsq_tensor tensor = job_tensor(NULL, &values[i], 1);
        assert_ok(gsq_iallreduce_many(t.gpu_context, &tensor, 1, GSQ_SUM, &later[i]));
    }
    gsq_progress_resume(&t.gpu_context->progress);
    ck_assert_int_eq(gsq_wait(&first), world_rank == 1 ? GSQ_ERR_DEVICE : GSQ_OK);
    for (int i = 0; i < LATER; i++) {
        assert_ok(gsq_wait(&later[i]));
        ck_assert_float_eq(values[i], (float)((i + 1) * world_size));
    }
    mock->work_until_failure = 0;
    mock->failed = false;
    twins_close(&t);
}
END_TEST

/* Must run last. Programs often reset the device before they finalise MPI. */
START_TEST(a_reset_device_is_survived)
{
    twins t = open_model("onebit");
    twins_run(&t, 1, GSQ_SUM);
    CUDA_CALL(cuDevicePrimaryCtxReset, (CUdevice), 0);
    cuda_use(0);
    void *memory = cuda_alloc(BYTES);
    assert_fails(gsq_allreduce(t.gpu_context, "w", MPI_IN_PLACE, memory, COUNT, GSQ_F32, GSQ_SUM),
                 GSQ_ERR_DEVICE, "reset");
    ck_assert(isnan(job_tensor_stats(t.gpu_context, "w").residual_norm));
    job_sum(t.gpu_context, "on the host", t.host[0].data, COUNT);
    free(t.host[0].data);
    free(t.host[1].data);
    t.count = 0;
    twins_close(&t);
    cuda_free(memory);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gpu memory");
    TCase *tcase = tcase_create("memory");
    if (cuda_mock()) {
        tcase_add_test(tcase, host_memory_never_initialises_cuda);
        tcase_add_test(tcase, each_gpu_needs_its_own_context);
        tcase_add_loop_test(tcase, a_shortage_on_one_rank_loses_nothing, 0, 3);
        tcase_add_test(tcase, memory_is_freed_only_between_reductions);
        tcase_add_test(tcase, wrong_kernels_are_not_used);
        tcase_add_loop_test(tcase, a_failing_gpu_hangs_no_rank, 0, GSQ_COUNT_OF(failures));
        tcase_add_test(tcase, a_failing_gpu_hangs_no_later_request);
    } else {
        tcase_add_test(tcase, a_full_gpu_loses_nothing);
    }
    tcase_add_test(tcase, memory_without_a_context_works);
    tcase_add_test(tcase, another_cuda_context_is_refused);
    tcase_add_test(tcase, virtual_host_memory_needs_access_for_the_cpu);
    tcase_add_test(tcase, managed_memory_is_device_memory);
    tcase_add_test(tcase, pinned_memory_is_host_memory);
    tcase_add_test(tcase, messages_and_quantisation_refuse_device_memory);
    tcase_add_test(tcase, a_capturing_stream_is_refused);
    tcase_add_test(tcase, a_capture_on_another_stream_disturbs_nothing);
    tcase_add_test(tcase, the_callers_context_serves_memory_that_names_none);
    tcase_add_test(tcase, a_reset_device_is_survived);
    suite_add_tcase(suite, tcase);
    return suite;
}
