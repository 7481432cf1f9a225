/* Runs the source of the GPU kernels in the emulator, against the scalar kernels. */
#include "gpu/cases.h"
#include "support/suite.h"

START_TEST(matches_scalar)
{
    const kernel_case *test = kernel_cases;
    for (int i = 0; i < _i; i++)
        test = test->next;
    const char *fault = case_compare(test);
    ck_assert_msg(!fault, "%s, %s", test->name, fault);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gpu kernels");
    TCase *tcase = tcase_create("emulated");
    int count = 0;
    for (const kernel_case *test = kernel_cases; test; test = test->next)
        count++;
    tcase_add_loop_test(tcase, matches_scalar, 0, count);
    suite_add_tcase(suite, tcase);
    return suite;
}
