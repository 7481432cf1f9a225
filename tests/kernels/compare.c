/* Runs the comparison cases on every instruction set of this CPU. */
#include "kernels/harness.h"
#include "support/suite.h"

START_TEST(matches_scalar)
{
    const kernel_case *test = kernel_cases;
    for (int i = 0; i < _i; i++)
        test = test->next;
    /* Scalar against itself still checks the guards, and that a case is repeatable. */
    for (int simd = 0; simd < GSQ_SIMD_COUNT; simd++) {
        const char *fault = gsq_simd_available(simd) ? kernel_compare(test, simd) : NULL;
        ck_assert_msg(!fault, "%s", fault);
    }
}
END_TEST

static void differs(kernel_run *run)
{
    KERNEL_RECORD(run, bool, run->n == 33 && run->simd == GSQ_SIMD_SCALAR);
}

static void overruns(kernel_run *run)
{
    kernel_floats(run, run->n)[run->n] = 0;
}

START_TEST(harness_finds_faults)
{
    ck_assert_ptr_nonnull(kernel_compare(&(kernel_case){"differs", differs, NULL}, GSQ_SIMD_NEON));
    ck_assert_ptr_nonnull(
        kernel_compare(&(kernel_case){"overruns", overruns, NULL}, GSQ_SIMD_NEON));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("kernels");
    int index = 0;
    for (const kernel_case *test = kernel_cases; test; test = test->next, index++) {
        TCase *tcase = tcase_create(test->name);
        tcase_set_timeout(tcase, 120);
        tcase_add_loop_test(tcase, matches_scalar, index, index + 1);
        suite_add_tcase(suite, tcase);
    }
    TCase *tcase = tcase_create("harness");
    tcase_add_test(tcase, harness_finds_faults);
    suite_add_tcase(suite, tcase);
    return suite;
}
