#ifndef GSQ_TESTS_QUANT_SUPPORT_H
#define GSQ_TESTS_QUANT_SUPPORT_H

#include "support/random.h"
#include "support/suite.h"

#include <gradsqueeze/quant.h>

#include <math.h>
#include <stdlib.h>

#define MATRIX(label, values, rows, columns)                                                       \
    (&(gsq_tensor){.name = (label), .data = (values), .ndim = 2, .shape = {(rows), (columns)}})
#define VECTOR(label, values, n)                                                                   \
    (&(gsq_tensor){.name = (label), .data = (values), .ndim = 1, .shape = {(n)}})

static inline gsq_scheme scheme_of(gsq_quant_type type, int bits, int symmetric)
{
    gsq_scheme scheme = GSQ_SCHEME_INIT;
    scheme.type = type;
    scheme.bits = bits;
    scheme.symmetric = symmetric;
    return scheme;
}

/* Dequantises into floats, and destroys the tensor. */
static inline void restore(gsq_qtensor *quantized, float *out)
{
    gsq_qtensor_parts parts = {.size = sizeof parts};
    assert_ok(gsq_qtensor_get_parts(quantized, &parts));
    parts.original.dtype = GSQ_F32;
    parts.original.data = out;
    assert_ok(gsq_dequantize(quantized, &parts.original));
    gsq_qtensor_destroy(&quantized);
}

static inline gsq_qparam calibrated(const gsq_calibrator *calibrator, const char *name,
                                    const gsq_scheme *scheme)
{
    gsq_qparam param;
    assert_ok(gsq_calibrator_params(calibrator, name, scheme, &param, &(size_t){1}));
    return param;
}

static inline gsq_observation observed(const gsq_calibrator *calibrator, const char *name)
{
    gsq_observation seen = {.size = sizeof seen};
    assert_ok(gsq_calibrator_get(calibrator, name, &seen));
    return seen;
}

/* Two calibrators hold the same of what merges exactly. */
static inline void assert_same_counts(gsq_observation a, gsq_observation b)
{
    ck_assert(a.count == b.count && a.zeros == b.zeros && a.min == b.min && a.max == b.max);
    ck_assert(a.bin_width == b.bin_width && a.histogram_start == b.histogram_start);
    ck_assert_mem_eq(a.histogram, b.histogram, a.bins * sizeof *a.histogram);
    ck_assert_uint_eq(a.channels, b.channels);
    for (size_t i = 0; i < a.channels; i++)
        ck_assert(a.channel_min[i] == b.channel_min[i] && a.channel_max[i] == b.channel_max[i]);
    ck_assert_double_eq_tol(a.mean, b.mean, 1e-9);
    ck_assert_double_eq_tol(a.variance / b.variance, 1, 1e-9);
}

static inline Suite *suite_of(const char *name, const TTest *const *tests)
{
    Suite *suite = suite_create(name);
    TCase *tcase = tcase_create(name);
    tcase_set_timeout(tcase, 120);
    for (; *tests; tests++)
        tcase_add_test(tcase, *tests);
    suite_add_tcase(suite, tcase);
    return suite;
}

#define SUITE(name, ...)                                                                           \
    Suite *test_suite(void)                                                                        \
    {                                                                                              \
        return suite_of(name, (const TTest *[]){__VA_ARGS__, NULL});                               \
    }

#endif
