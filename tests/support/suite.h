#ifndef GSQ_TESTS_SUITE_H
#define GSQ_TESTS_SUITE_H

#include <gradsqueeze/types.h>

#include <check.h>
#include <string.h>

/* Each test program defines this. */
Suite *test_suite(void);

#define assert_ok(call) ck_assert_msg((call) == GSQ_OK, "%s: %s", #call, gsq_last_error())

/* The call fails with `status`, and its message holds `words`. */
#define assert_fails(call, status, words)                                                          \
    do {                                                                                           \
        ck_assert_int_eq(call, status);                                                            \
        ck_assert_msg(strstr(gsq_last_error(), words), "'%s' lacks '%s'", gsq_last_error(),        \
                      words);                                                                      \
    } while (0)

#endif
