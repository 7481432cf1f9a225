/* The bytes of results and of saved state stay what tests/golden/hashes.txt records. After a change
 * that is meant to alter them, put the lines that this prints for the changed cases in their place.
 */
#include "support/job.h"

#include "base/hash.h"
#include "codecs/built_in.h"
#include "golden/golden.h"
#include "kernels/lane.h"

#include <inttypes.h>

const char test_rank_counts[] = "1 2 3 5";

static const struct {
    layout where;
    const char *name;
} layouts[] = {{FLAT, "flat"}, {PAIRS, "pairs"}, {ONE_HOST, "one-host"}};

enum { STEPS = 3, ROWS = 70, WIDTH = 147, LENGTH = 20011, SHARD = 4500 };

typedef struct {
    uint64_t vectors, matrix, shards, state;
} hashes;

static void hash_allreduce(gsq_context *ctx, int step, hashes *h)
{
    static uint16_t halves[LENGTH];
    float *vector = job_inputs(2 * step, LENGTH), *matrix = job_inputs(2 * step + 1, LENGTH);
    for (size_t i = 0; i < LENGTH; i++)
        halves[i] = gsq_to_bf16(matrix[i]);
    gsq_tensor tensors[] = {
        job_tensor("vector", vector, LENGTH),
        {.name = "halves", .data = halves, .dtype = GSQ_BF16, .ndim = 1, .shape = {LENGTH}},
        {.name = "matrix", .data = matrix, .ndim = 2, .shape = {ROWS, WIDTH}}};
    assert_ok(gsq_allreduce_many(ctx, tensors, GSQ_COUNT_OF(tensors), GSQ_MEAN));
    h->vectors =
        gsq_hash(halves, sizeof halves, gsq_hash(vector, LENGTH * sizeof *vector, h->vectors));
    h->matrix = gsq_hash(matrix, sizeof *matrix * ROWS * WIDTH, h->matrix);
    free(vector);
    free(matrix);
}

static void hash_reduce_scatter(gsq_context *ctx, int step, hashes *h)
{
    size_t *counts = job_alloc((size_t)world_size, sizeof *counts);
    for (int rank = 0; rank < world_size; rank++)
        counts[rank] = SHARD;
    float *values = job_inputs(step, SHARD * (size_t)world_size), shard[SHARD];
    assert_ok(gsq_reduce_scatter(ctx, "shards", values, shard, counts, GSQ_F32, GSQ_SUM));
    MPI_Gather(shard, SHARD, MPI_FLOAT, values, SHARD, MPI_FLOAT, 0, MPI_COMM_WORLD);
    h->shards = gsq_hash(values, sizeof shard * (size_t)world_size, h->shards);
    free(counts);
    free(values);
}

static int write_to(void *file, const void *data, size_t size)
{
    return fwrite(data, 1, size, file) != size;
}

static uint64_t hash_state(gsq_context *ctx)
{
    char *bytes;
    size_t size;
    FILE *file = open_memstream(&bytes, &size);
    assert_ok(gsq_save_to(ctx, write_to, file));
    fclose(file);
    uint64_t hash = gsq_hash(bytes, size, 0);
    free(bytes);
    return hash;
}

static bool is_recorded(const char *line)
{
    char recorded[200];
    const char *path = golden_path("hashes", "txt");
    FILE *file = fopen(path, "r");
    ck_assert_msg(file, "cannot open %s", path);
    bool found = false;
    while (!found && fgets(recorded, sizeof recorded, file))
        found = strcmp(recorded, line) == 0;
    fclose(file);
    return found;
}

/* Only rank 0 has all the bytes. */
static bool is_unchanged(const char *codec, size_t which_layout)
{
    hashes h = {0};
    gsq_context *ctx = job_open(layouts[which_layout].where, "%s", codec);
    for (int step = 0; step < STEPS; step++) {
        hash_allreduce(ctx, step, &h);
        hash_reduce_scatter(ctx, step, &h);
    }
    h.state = hash_state(ctx);
    job_close(ctx);
    char line[200];
    snprintf(line, sizeof line,
             "%d %-8s %-8s %016" PRIx64 " %016" PRIx64 " %016" PRIx64 " %016" PRIx64 "\n",
             world_size, codec, layouts[which_layout].name, h.vectors, h.matrix, h.shards, h.state);
    if (world_rank != 0 || is_recorded(line))
        return true;
    fputs(line, stderr);
    return false;
}

START_TEST(every_codec_gives_its_recorded_bytes)
{
    size_t changed = 0;
    /* With fewer ranks the later layouts repeat the earlier ones. */
    for (size_t i = 0; i < gsq_min((size_t)world_size, GSQ_COUNT_OF(layouts)); i++) {
        for (size_t codec = 0; codec < gsq_built_in_count(); codec++)
            changed += !is_unchanged(gsq_built_in_at(codec)->name, i);
        changed += !is_unchanged("adaptive", i);
    }
    ck_assert_uint_eq(changed, 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("hashes");
    TCase *tcase = tcase_create("hashes");
    tcase_add_test(tcase, every_codec_gives_its_recorded_bytes);
    suite_add_tcase(suite, tcase);
    return suite;
}
