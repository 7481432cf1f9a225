/* The parts of a linear codec's step that need no communication. */
#include "encode/linear.h"
#include "base/memory.h"
#include "codecs/built_in.h"
#include "codecs/linear/orthonormal.h"
#include "support/random.h"
#include "support/suite.h"
#include "sys/cpu.h"

#include <math.h>
#include <stdlib.h>

/* Returns the elements in all tiles, and counts each one's visits if asked. */
static size_t walk_tiles(size_t count, size_t columns, unsigned char *visits)
{
    gsq_linear_grid grid = gsq_linear_grid_of(count, columns);
    size_t total = 0, largest = 0;
    for (size_t panel = 0; panel < grid.panels; panel++) {
        size_t column = panel * grid.panel_width;
        for (size_t band = 0; band < grid.bands; band++) {
            gsq_linear_tile tile = gsq_linear_grid_tile(
                &grid, band, column, gsq_min(column + grid.panel_width, columns));
            size_t n = tile.rows * tile.columns;
            total += n;
            largest = gsq_max(largest, n);
            for (size_t i = 0; visits && i < n; i++)
                visits[(tile.row + i / tile.columns) * columns + column + i % tile.columns]++;
        }
    }
    ck_assert_uint_le(largest, GSQ_CODEC_MAX_GRANULE);
    return total;
}

START_TEST(tiles_cover_each_element_once)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        size_t count = 1 + gsq_mix(seed, 0) % 100000;
        size_t columns = 1 + (gsq_mix(seed, 1) % count >> gsq_mix(seed, 2) % 12);
        unsigned char *visits = calloc(count, 1);
        ck_assert_uint_eq(walk_tiles(count, columns, visits), count);
        ck_assert_ptr_null(memchr(visits, 0, count));
        free(visits);
    }
    size_t huge = ((size_t)1 << 33) + 5;
    ck_assert_uint_eq(walk_tiles(huge, 92683, NULL), huge);
    ck_assert_uint_eq(walk_tiles(huge, huge, NULL), huge);
}
END_TEST

START_TEST(dependent_vectors_become_zero)
{
    enum { N = 37, COUNT = 5 };
    static const float scales[] = {1e-30F, 1, 1e37F};
    float v[COUNT][N] = {0};
    double work[COUNT * N];
    for (size_t i = 0; i < N; i++) {
        v[1][i] = scales[_i] * random_normal(1, i);
        v[2][i] = v[1][i] / 3;
        v[3][i] = v[1][i] + 1e-5F * scales[_i] * random_normal(2, i);
        v[4][i] = random_normal(3, i);
    }
    gsq_orthonormalise(N, COUNT, (float *)v, work);
    for (size_t j = 0; j < COUNT; j++) {
        for (size_t k = 0; k <= j; k++) {
            double dot = 0;
            for (size_t i = 0; i < N; i++)
                dot += (double)v[j][i] * v[k][i];
            ck_assert_double_eq_tol(dot, j == k && j != 0 && j != 2, 2e-7);
        }
    }
}
END_TEST

/* The receiver has no state, and writes past the caches, at every alignment. */
START_TEST(the_sums_are_the_whole_message)
{
    enum { ROWS = 40, COLUMNS = 5504, COUNT = ROWS * COLUMNS };
    static const size_t shape[] = {ROWS, COLUMNS};
    static const double rank = 3;
    static float input[COUNT], residual[COUNT], output[COUNT + 16], state[3 * COLUMNS];
    static float scratch[GSQ_CODEC_MAX_GRANULE];
    gsq_access access = {.kernels = gsq_array_kernels_for(gsq_simd_best())};
    gsq_item received = gsq_item_exact(output, COUNT);
    received.codec = gsq_codec_find_built_in("powersgd");
    received.view = (gsq_codec_view){
        .options = &rank, .count = COUNT, .ndim = 2, .shape = shape, .simd = gsq_simd_best()};
    gsq_item sent = received;
    sent.buffers.input = input;
    sent.residual = residual;
    sent.view.state = state;
    ck_assert(gsq_linear_pays(&sent));
    size_t bytes = gsq_linear_memory(&sent);
    char *memory = gsq_array_alloc(2, bytes);
    gsq_linear_step sender, receiver;
    gsq_linear_init(&receiver, &access, &received, memory);
    gsq_linear_init(&sender, &access, &sent, memory + bytes);
    receiver.cold = true;

    random_fill(input, COUNT, 1);
    gsq_linear_compress(&sender, scratch);
    for (size_t round = 0; round < GSQ_LINEAR_ROUNDS; round++)
        memcpy(receiver.sums[round], sender.sums[round], sender.counts[round] * sizeof(float));
    for (size_t shift = 0; shift < 16; shift++) {
        memset(output, 0, sizeof output);
        receiver.output = output + shift;
        gsq_linear_decompress(&receiver, scratch);
        size_t wrong = 0;
        for (size_t i = 0; i < COUNT; i++)
            wrong += !(fabsf(output[shift + i] + residual[i] - input[i]) < 2e-6F);
        ck_assert_uint_eq(wrong, 0);
    }

    receiver.sums[GSQ_LINEAR_BASIS][5] = INFINITY;
    gsq_linear_decompress(&receiver, scratch);
    ck_assert(receiver.nonfinite && isnan(receiver.output[COUNT - 1]));
    gsq_array_free(memory);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("linear step");
    TCase *tcase = tcase_create("step");
    tcase_set_timeout(tcase, 60);
    tcase_add_test(tcase, tiles_cover_each_element_once);
    tcase_add_loop_test(tcase, dependent_vectors_become_zero, 0, 3);
    tcase_add_test(tcase, the_sums_are_the_whole_message);
    suite_add_tcase(suite, tcase);
    return suite;
}
