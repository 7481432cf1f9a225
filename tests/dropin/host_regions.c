/* What is taken for host memory without asking CUDA. A GPU's memory comes from mmap. */
#include "dropin/staging/host_regions.h"
#include "support/suite.h"

#include <sys/mman.h>
#include <unistd.h>

enum { BYTES = 1 << 20 };

static char *map(void)
{
    char *memory = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(memory, MAP_FAILED);
    return memory;
}

START_TEST(the_stack_counts_and_no_mapping_does)
{
    char *earlier = map();
    gsq_find_host_regions();
    ck_assert(gsq_in_host_region(__builtin_frame_address(0)));
    ck_assert(!gsq_in_host_region(earlier) && !gsq_in_host_region(map()));
    ck_assert(!gsq_in_host_region(NULL));
}
END_TEST

/* Nothing may call malloc while the heap is longer than it knows, and Check's assertions do. */
START_TEST(the_heap_counts_only_as_far_as_it_reaches_now)
{
    sbrk(BYTES);
    gsq_find_host_regions();
    char *grown = sbrk(BYTES);
    bool while_held = gsq_in_host_region(grown) && gsq_in_host_region(grown + BYTES - 1);
    sbrk(-BYTES);
    bool afterwards = gsq_in_host_region(grown);
    ck_assert(while_held && !afterwards);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("host regions");
    TCase *tests = tcase_create("host regions");
    tcase_add_test(tests, the_stack_counts_and_no_mapping_does);
    tcase_add_test(tests, the_heap_counts_only_as_far_as_it_reaches_now);
    suite_add_tcase(suite, tests);
    return suite;
}
