/* Random models go round a single host's rings many times, so that results and the input that
 * takes their place meet at every kind of boundary. */
#include "support/elements.h"
#include "support/job.h"

#include "shm/rings.h"

const char test_rank_counts[] = "2 3";

enum { TENSORS = 8, MODELS = 6 };

/* Small integers, whose sums are exact in every type and order. */
static double input_of(int rank, uint64_t seed, size_t index)
{
    return (double)(gsq_mix(seed + (uint64_t)rank, index) % 61) - 30;
}

static gsq_tensor draw_tensor(const char *name, uint64_t seed)
{
    size_t most = gsq_mix(seed, 0) % 3 ? GSQ_RING_BYTES : 100, count = gsq_mix(seed, 1) % most;
    gsq_tensor tensor = job_tensor(name, job_alloc(count, sizeof(double)), count);
    tensor.dtype = gsq_mix(seed, 2) % 2 ? GSQ_F32 : (gsq_dtype)(gsq_mix(seed, 3) % TYPES);
    for (size_t i = 0; i < count; i++)
        element_put(tensor.data, tensor.dtype, i, input_of(world_rank, seed, i));
    return tensor;
}

static void assert_reduced(const gsq_tensor *tensor, uint64_t seed, int divisor)
{
    for (size_t i = 0; i < tensor->shape[0]; i++) {
        double sum = 0, result = element_get(tensor->data, tensor->dtype, i);
        for (int rank = 0; rank < world_size; rank++)
            sum += input_of(rank, seed, i);
        if (result != element_round(tensor->dtype, sum / divisor))
            ck_abort_msg("%s[%zu] is %g, not %g", tensor->name, i, result, sum / divisor);
    }
}

START_TEST(mixed_tensors_sum_exactly)
{
    static const char *const names[TENSORS] = {"a", "b", "c", "d", "e", "f", "g", "h"};
    gsq_context *ctx = job_open(ONE_HOST, "none");
    for (uint64_t model = 0; model < MODELS; model++) {
        gsq_tensor tensors[TENSORS];
        for (size_t t = 0; t < TENSORS; t++)
            tensors[t] = draw_tensor(names[t], gsq_mix(model, t));
        assert_ok(gsq_allreduce_many(ctx, tensors, TENSORS, model % 2 ? GSQ_MEAN : GSQ_SUM));
        for (size_t t = 0; t < TENSORS; t++) {
            assert_reduced(&tensors[t], gsq_mix(model, t), model % 2 ? world_size : 1);
            free(tensors[t].data);
        }
    }
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("rings");
    TCase *cases = tcase_create("rings");
    tcase_add_test(cases, mixed_tensors_sum_exactly);
    suite_add_tcase(suite, cases);
    return suite;
}
