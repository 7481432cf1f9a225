/* The scalar array kernels against plain arithmetic; compare.c ties the other sets to them. */
#include "kernels/array.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "kernels/checksum.h"
#include "kernels/lane.h"
#include "support/suite.h"

#include <fenv.h>
#include <float.h>

#define KERNELS gsq_array_kernels_for(GSQ_SIMD_SCALAR)

static const struct {
    gsq_dtype dtype;
    int fraction_bits, bias, infinity;
} halves[] = {{GSQ_F16, 10, 15, 0x7c00}, {GSQ_BF16, 7, 127, 0x7f80}};

static double value_of(int type, int bits)
{
    int one = 1 << halves[type].fraction_bits, exponent = bits / one;
    return ldexp(bits % one + (exponent ? one : 0),
                 (exponent ? exponent : 1) - halves[type].bias - halves[type].fraction_bits);
}

START_TEST(every_half_converts_and_ties_go_to_even)
{
    for (int bits = 0; bits < halves[_i].infinity; bits++) {
        float exact = (float)value_of(_i, bits), widened;
        float tie = (float)((value_of(_i, bits) + value_of(_i, bits + 1)) / 2);
        float in[] = {exact, -exact, nextafterf(tie, 0), tie, nextafterf(tie, INFINITY)};
        uint16_t expected[] = {bits, bits | 0x8000, bits, bits + bits % 2, bits + 1}, out[5];
        KERNELS->narrow(5, in, 1, halves[_i].dtype, out);
        KERNELS->widen(1, expected, halves[_i].dtype, &widened);
        if (memcmp(out, expected, sizeof out) != 0 || widened != exact)
            ck_abort_msg("half %#x is wrong", bits);
    }
}
END_TEST

START_TEST(doubles_beyond_range_widen_to_inf)
{
    const double in[] = {1e39, -1e300, 0.1, -NAN};
    float out[4];
    KERNELS->widen(4, in, GSQ_F64, out);
    ck_assert(out[0] == INFINITY && out[1] == -INFINITY && out[2] == 0.1F);
    ck_assert_uint_eq(gsq_float_bits(out[3]), GSQ_NAN_BITS);
}
END_TEST

START_TEST(arithmetic_and_moments_are_right)
{
    float a[] = {3, -4, 0.25F}, b[] = {1, 2, 3};
    gsq_moments moments = KERNELS->moments(3, a, 3);
    ck_assert(moments.sum == -0.75 && moments.sum_squares == 25.0625);
    ck_assert(moments.largest == 4 && moments.small == 1);
    ck_assert(KERNELS->sum_squares(1, (float[]){0x1p127F}) == 0x1p254);
    ck_assert(KERNELS->all_finite(3, a) && !KERNELS->all_finite(2, (float[]){1, NAN}));

    KERNELS->scale_add(3, 2, a, b, b);
    KERNELS->add(3, a, b, b);
    KERNELS->scale(3, b, 3, b);
    KERNELS->narrow(3, b, 5, GSQ_F32, b);
    ck_assert(b[0] == 6 && b[1] == -6 && b[2] == 2.25F);
}
END_TEST

START_TEST(a_sum_goes_to_both_places_and_says_if_it_is_finite)
{
    float a[] = {3, -4, FLT_MAX}, b[] = {1, 2, FLT_MAX}, out[3];
    ck_assert(KERNELS->add_into_both(2, a, b, out));
    ck_assert(b[0] == 4 && b[1] == -2 && out[0] == 4 && out[1] == -2);
    ck_assert(!KERNELS->add_into_both(3, a, b, a));
    ck_assert(a[0] == 7 && b[0] == 7 && a[2] == INFINITY && b[2] == INFINITY);
}
END_TEST

START_TEST(a_slot_is_emptied_before_it_is_filled)
{
    float ring[] = {0, 3, -6}, out[2];
    KERNELS->divide_and_copy(2, ring + 1, 3, out, (const float[]){7, 8}, ring);
    ck_assert(out[0] == 1 && out[1] == -2 && ring[0] == 7 && ring[1] == 8 && ring[2] == -6);
}
END_TEST

START_TEST(callers_rounding_mode_is_set_aside_and_restored)
{
    volatile float one = 1, tiny = FLT_EPSILON / 4;
    fesetround(FE_UPWARD);
    uint64_t saved = gsq_fp_enter();
    volatile float inside = one + tiny;
    gsq_fp_leave(saved);
    volatile float outside = one + tiny;
    fesetround(FE_TONEAREST);
    ck_assert(inside == 1 && outside > 1);
}
END_TEST

/* xxHash has a way for each range of sizes, and its vector loop starts at 241 bytes. */
START_TEST(the_checksum_is_the_installed_xxhashs)
{
    static unsigned char bytes[5000];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)gsq_mix(1, i);
    for (size_t size = 0; size + 7 <= sizeof bytes; size += 1 + size / 100) {
        const unsigned char *start = bytes + size % 7;
        ck_assert_uint_eq(gsq_checksum(start, size), gsq_hash(start, size, 0));
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("array kernels");
    TCase *tcase = tcase_create("reference");
    tcase_add_loop_test(tcase, every_half_converts_and_ties_go_to_even, 0, 2);
    tcase_add_test(tcase, doubles_beyond_range_widen_to_inf);
    tcase_add_test(tcase, arithmetic_and_moments_are_right);
    tcase_add_test(tcase, a_sum_goes_to_both_places_and_says_if_it_is_finite);
    tcase_add_test(tcase, a_slot_is_emptied_before_it_is_filled);
    tcase_add_test(tcase, callers_rounding_mode_is_set_aside_and_restored);
    tcase_add_test(tcase, the_checksum_is_the_installed_xxhashs);
    suite_add_tcase(suite, tcase);
    return suite;
}
