/* gradsqueeze.hpp while all ranks stay together. unwind.cpp has those that do not. */
#include <gradsqueeze.hpp>

#include <array>
#include <filesystem>
#include <sstream>
#include <unistd.h>

extern "C" {
#include "gpu/program.h"
#include "support/job.h"
const char test_rank_counts[] = "1 3";
}

struct bfloat16 {
    uint16_t bits;
};
template <> struct gsq::dtype_of<bfloat16> : gsq::dtype<GSQ_BF16> {
};

static_assert(!std::is_copy_constructible_v<gsq::context> &&
              !std::is_copy_constructible_v<gsq::request> &&
              !std::is_copy_constructible_v<gsq::tensors>);

using floats = std::vector<float>;

static bool is_last()
{
    return world_rank == world_size - 1;
}

static float rank_sum()
{
    return static_cast<float>(world_size * (world_size + 1)) / 2;
}

static floats ramp(size_t count)
{
    floats values(count);
    for (size_t i = 0; i < count; i++)
        values[i] = static_cast<float>((world_rank + 1) * (i % 97));
    return values;
}

#define assert_throws(statement, expected, words)                                                  \
    try {                                                                                          \
        statement;                                                                                 \
        ck_abort_msg("%s did not throw", #statement);                                              \
    } catch (const gsq::error &error) {                                                            \
        ck_assert_msg(error.status() == (expected) && strstr(error.what(), words), "%s: %d, %s",   \
                      #statement, error.status(), error.what());                                   \
    }

START_TEST(containers_are_reduced)
{
    gsq::context ctx(MPI_COMM_WORLD, std::string("none"));
    const floats send = ramp(100);
    floats in_place = send, empty;
    float array[100];
    std::array<double, 2> doubles{1e300, world_rank + 1.0};
    bfloat16 halves[] = {{0x4040}}; /* 3 */
    ctx.allreduce("vector", in_place, GSQ_SUM);
    ctx.allreduce(std::string("array"), send, array, GSQ_SUM);
    ctx.allreduce(nullptr, doubles, GSQ_SUM);
    ctx.allreduce("halves", halves, GSQ_SUM);
    ctx.allreduce("empty", empty, GSQ_SUM);
    ck_assert(in_place[96] == 96 * rank_sum() && array[96] == in_place[96] && send == ramp(100));
    ck_assert(doubles[0] == 1e300 * world_size && doubles[1] == rank_sum());
    ck_assert(halves[0].bits == (world_size == 1 ? 0x4040 : 0x4110)); /* 3 or 9 */
    ck_assert(ctx.names().at(1) == "array" && ctx.stats("vector").count == 100);
    ck_assert(ctx.stats().calls == 5);
    ctx.forget();
    ck_assert(ctx.names().empty());
}
END_TEST

START_TEST(a_list_gives_what_the_c_interface_gives)
{
    gsq::context ctx(MPI_COMM_WORLD, "powersgd, rank=1"), plain(MPI_COMM_WORLD, "powersgd, rank=1");
    floats ours = ramp(8192), theirs = ours;
    double loss = world_rank + 1;
    gsq::tensors first;
    first.add(std::string("w"), ours, {32, 256}).add(nullptr, loss);
    gsq::tensors model = std::move(first);
    gsq_tensor tensor = {"w", theirs.data(), GSQ_F32, 2, {32, 256}, 0, {}};
    ctx.allreduce(model, GSQ_MEAN);
    assert_ok(gsq_allreduce_many(plain.get(), &tensor, 1, GSQ_MEAN));
    ck_assert(ours == theirs && loss == rank_sum() / world_size);

    assert_throws(model.add("v", ours, {3, 5}), GSQ_ERR_ARGUMENT, "'v' has 8192 elements");
    assert_throws(model.add("v", ours, {1, 1, 1, 1, 1, 1, 1, 1, 8192}), GSQ_ERR_ARGUMENT, "dimens");
    ck_assert(model.size() == 2);
}
END_TEST

START_TEST(requests_finish_however_they_end)
{
    gsq::context ctx(MPI_COMM_WORLD, "none");
    floats values[5];
    gsq::tensors lists[5];
    for (int i = 0; i < 5; i++)
        lists[i].add(std::to_string(i), values[i] = ramp(50000));
    auto is_reduced = [&](int i) { return values[i][1] == rank_sum(); };

    gsq::request request = ctx.iallreduce(lists[0], GSQ_SUM);
    request = ctx.iallreduce(lists[1], GSQ_SUM);
    ck_assert(is_reduced(0));
    while (!request.test())
        sched_yield();
    ck_assert(is_reduced(1));
    (void)ctx.iallreduce(lists[2], GSQ_SUM);
    ck_assert(is_reduced(2));
    try {
        gsq::request unwound = ctx.iallreduce(lists[3], GSQ_SUM);
        throw std::runtime_error("thrown");
    } catch (const std::runtime_error &) {
        ck_assert(is_reduced(3));
    }
    request = ctx.iallreduce(lists[4], GSQ_SUM);
    ctx = gsq::context(MPI_COMM_WORLD);
    ck_assert(is_reduced(4) && request.test());
    request.wait();
}
END_TEST

START_TEST(a_short_buffer_on_one_rank_throws_on_all)
{
    gsq::context ctx(MPI_COMM_WORLD, "none");
    std::vector<size_t> counts(world_size, 10), few(world_size - is_last(), 10);
    floats send = ramp(10 * world_size), recv(send.size());
    floats short_send(send.size() - is_last()), short_recv(10 - is_last());
    assert_throws(ctx.allreduce("a", send, short_send, GSQ_SUM), GSQ_ERR_ARGUMENT, "recv has");
    assert_throws(ctx.reduce_scatter("a", short_send, recv, counts, GSQ_SUM), GSQ_ERR_ARGUMENT,
                  "send has");
    assert_throws(ctx.reduce_scatter("a", send, short_recv, counts, GSQ_SUM), GSQ_ERR_ARGUMENT,
                  "recv has 9 elements, but needs 10");
    assert_throws(ctx.reduce_scatter("a", send, recv, few, GSQ_SUM), GSQ_ERR_ARGUMENT,
                  "counts has");
    ctx.reduce_scatter("a", send, recv, counts, GSQ_SUM);
    ck_assert(recv[1] == static_cast<float>(10 * world_rank + 1) * rank_sum());
}
END_TEST

START_TEST(shards_are_scattered_and_gathered)
{
    gsq::context ctx(MPI_COMM_WORLD, "none; w: allgather=int8");
    floats a = ramp(6 * world_size), b = ramp(5), own_a(6), own_b(is_last() ? 5 : 0);
    std::vector<size_t> rows(world_size - 1, 0), counts(world_size, 6);
    rows.push_back(5);
    gsq::sharded_tensors model;
    model.add("a", a, {2 * static_cast<size_t>(world_size), 3}, own_a)
        .add("b", b, {5}, own_b, rows);
    ctx.reduce_scatter(model, GSQ_SUM);
    ck_assert(own_a[1] == static_cast<float>(6 * world_rank + 1) * rank_sum());
    ctx.allgather(model);
    ck_assert(a.back() == static_cast<float>(a.size() - 1) * rank_sum() && b[4] == 4 * rank_sum());
    floats again(a.size()), short_shard(6 - is_last());
    ctx.allgather("a", own_a, again, counts);
    ck_assert(again == a && ctx.allgather_codec("w") == "int8");

    assert_throws(ctx.allgather("a", short_shard, again, counts), GSQ_ERR_ARGUMENT, "send has 5");
    model.add("c", again, {again.size()}, short_shard);
    assert_throws(ctx.allgather(model), GSQ_ERR_ARGUMENT, "tensor 2 has 5 elements, but needs 6");
}
END_TEST

START_TEST(errors_are_exceptions)
{
    assert_throws(gsq::context(MPI_COMM_WORLD, "codec=int9"), GSQ_ERR_OPTION, "int9");
    gsq::context ctx(MPI_COMM_WORLD);
    assert_throws(ctx.set_options("ratio=2"), GSQ_ERR_OPTION, "ratio");
    assert_throws(ctx.set_loss_scale(-1), GSQ_ERR_ARGUMENT, "scale");
    assert_throws(ctx.load("/dev/null/absent"), GSQ_ERR_IO, "absent");
    assert_throws(ctx.save("/dev/null/absent"), GSQ_ERR_IO, "absent");
    floats values(4);
    gsq::tensors twice;
    twice.add("a", values).add("b", values);
    assert_throws(ctx.iallreduce(twice, GSQ_SUM).wait(), GSQ_ERR_ARGUMENT, "share memory");
    gsq::request pending = ctx.iallreduce(twice, GSQ_SUM);
    assert_throws(ctx.close(), GSQ_ERR_ARGUMENT, "share memory");
    ctx.close();
    assert_throws(ctx.allreduce("a", values, GSQ_SUM), GSQ_ERR_ARGUMENT, "context");
    assert_throws(ctx.names(), GSQ_ERR_ARGUMENT, "closed");
}
END_TEST

START_TEST(streams_hold_checkpoints)
{
    gsq::context ctx(MPI_COMM_WORLD, "onebit"), resumed(MPI_COMM_WORLD, "onebit");
    floats first = ramp(5000), ours = first, theirs = first;
    ctx.allreduce("w", first, GSQ_SUM);
    ctx.set_step(7);
    std::stringstream stream;
    ctx.save(stream);
    resumed.load(stream);
    ctx.allreduce("w", ours, GSQ_SUM);
    resumed.allreduce("w", theirs, GSQ_SUM);
    ck_assert(ours == theirs && resumed.step() == 7);

    stream.exceptions(std::ios::failbit); /* rank 0's next read throws, inside the library */
    assert_throws(resumed.load(stream), GSQ_ERR_FORMAT, "cannot be read");
}
END_TEST

START_TEST(a_skipped_step_is_undone)
{
    gsq::context ctx(MPI_COMM_WORLD, "onebit");
    ctx.set_loss_scale(8);
    floats skipped = ramp(5000), kept = skipped, next = skipped;
    ctx.allreduce("w", skipped, GSQ_SUM);
    ctx.end_step(true);
    ctx.allreduce("w", kept, GSQ_SUM);
    ctx.end_step();
    ctx.allreduce("w", next, GSQ_SUM);
    ck_assert(kept == skipped && ctx.loss_scale() == 8);
    ck_assert(next != kept || world_size == 1); /* a single rank has no residual */
}
END_TEST

START_TEST(rules_are_asked_about_names)
{
    gsq::context ctx(MPI_COMM_WORLD, "head: momentum=0.5; later: int4; misspelt: int4");
    ctx.add_alias("embedding", std::string("head"));
    ck_assert(ctx.momentum("embedding") == 0.5 && ctx.momentum("other") == 0);
    job_capture_stderr();
    ctx.check_globs({"embedding", "later"});
    char *said = job_captured_stderr();
    ck_assert_msg(world_rank ? !*said : strstr(said, "misspelt") && !strstr(said, "later"), "%s",
                  said);
    free(said);
}
END_TEST

START_TEST(a_checkpoint_takes_a_filesystem_path)
{
    gsq::context ctx(MPI_COMM_WORLD), resumed(MPI_COMM_WORLD);
    const auto path = std::filesystem::temp_directory_path() / ("gsq-" + std::to_string(getpid()));
    ctx.set_step(7);
    ctx.save(path);
    resumed.load(path.parent_path() / path.filename());
    ck_assert(resumed.step() == 7 && std::filesystem::remove(path) == (world_rank == 0));
}
END_TEST

static floats download(const gsq::span<float> &device)
{
    floats values(device.size());
    cuda_copy(values.data(), device.data(), values.size() * sizeof(float));
    return values;
}

/* The mock driver runs a stream's work only when something waits for it. */
START_TEST(device_memory_is_reduced_after_the_work_of_its_stream)
{
    constexpr size_t count = 5000, bytes = count * sizeof(float);
    const gsq_cuda *cuda = cuda_use(0);
    CUstream stream;
    void *pinned;
    CUDA_MUST(cuda->StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
    CUDA_MUST(cuda->MemHostAlloc(&pinned, bytes, 0));
    gsq::span device(static_cast<float *>(cuda_alloc(bytes)), count);
    floats host = ramp(count);
    memcpy(pinned, host.data(), bytes);
    CUDA_MUST(cuda->MemcpyAsync(reinterpret_cast<uintptr_t>(device.data()),
                                reinterpret_cast<uintptr_t>(pinned), bytes, stream));

    gsq::context on_gpu(MPI_COMM_WORLD, "int8"), on_host(MPI_COMM_WORLD, "int8");
    on_gpu.set_stream(stream);
    on_gpu.allreduce("w", device, GSQ_SUM);
    on_host.allreduce("w", host, GSQ_SUM);
    ck_assert(download(device) == host);
    ck_assert_str_eq(on_host.stats("w").memory, "host");
    ck_assert_str_eq(on_gpu.stats("w").memory, "gpu");

    on_gpu.set_options("int8; staged: clip=1e9");
    on_host.set_options("int8; staged: clip=1e9");
    on_gpu.iallreduce(gsq::tensors().add("staged", device, {50, 100}), GSQ_MEAN).wait();
    on_host.iallreduce(gsq::tensors().add("staged", host, {50, 100}), GSQ_MEAN).wait();
    ck_assert(download(device) == host);
    ck_assert_str_eq(on_gpu.stats("staged").memory, "staged");
    ck_assert_str_ne(on_gpu.stats("staged").staged_because, "");

    on_gpu.close();
    cuda_free(device.data());
    CUDA_MUST(cuda->MemFreeHost(pinned));
    CUDA_MUST(cuda->StreamDestroy(stream));
}
END_TEST

START_TEST(a_gpu_that_fails_is_an_exception)
{
    mock_cuda_controls *mock = cuda_mock();
    if (!mock) /* a real GPU cannot be made to fail */
        return;
    cuda_use(0);
    const floats values = ramp(5000);
    gsq::span device(static_cast<float *>(cuda_upload(values.data(), 5000 * sizeof(float))), 5000);
    gsq::context ctx(MPI_COMM_WORLD, "int8");
    ctx.allreduce("w", device, GSQ_SUM);
    mock->work_until_failure = 1;
    assert_throws(ctx.allreduce("w", device, GSQ_SUM), GSQ_ERR_DEVICE, "GPU 0 has failed");
    mock->failed = false;
    ctx.close();
    cuda_free(device.data());
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("C++");
    TCase *cases = tcase_create("wrapper");
    tcase_add_test(cases, containers_are_reduced);
    tcase_add_test(cases, a_list_gives_what_the_c_interface_gives);
    tcase_add_test(cases, requests_finish_however_they_end);
    tcase_add_test(cases, a_short_buffer_on_one_rank_throws_on_all);
    tcase_add_test(cases, shards_are_scattered_and_gathered);
    tcase_add_test(cases, errors_are_exceptions);
    tcase_add_test(cases, streams_hold_checkpoints);
    tcase_add_test(cases, a_skipped_step_is_undone);
    tcase_add_test(cases, rules_are_asked_about_names);
    tcase_add_test(cases, a_checkpoint_takes_a_filesystem_path);
    tcase_add_test(cases, device_memory_is_reduced_after_the_work_of_its_stream);
    tcase_add_test(cases, a_gpu_that_fails_is_an_exception);
    suite_add_tcase(suite, cases);
    return suite;
}
