#include "support/parallel.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

int world_rank, world_size;

/* Present only under AddressSanitizer. */
__attribute__((weak)) void __lsan_disable(void);
__attribute__((weak)) void __lsan_enable(void);
__attribute__((weak)) void __lsan_do_leak_check(void);

/* What MPI allocates while it starts is not our leak. */
static void start_mpi(int *argc, char ***argv)
{
    int provided;
    if (__lsan_disable)
        __lsan_disable();
    MPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, &provided);
    if (__lsan_enable)
        __lsan_enable();
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
}

/* Looks for leaks now and not at exit, when MPI has dropped memory and unloaded its owners. */
static int finish_mpi(void)
{
    if (__lsan_do_leak_check)
        __lsan_do_leak_check();
    return MPI_Finalize();
}

/* The launcher kills the other ranks when one leaves without MPI_Finalize. MPI_Abort would do
 * too, but some launchers then drop the output that is still on its way. */
static _Noreturn void end_job(void)
{
    fflush(NULL);
    _Exit(EXIT_FAILURE);
}

void test_fail_job(const char *file, int line, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    printf("%s:%d:F:%s: rank %d of %d: %s\n", file, line, tcase_name(), world_rank, world_size,
           text);
    end_job();
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--rank-counts") == 0)
        return puts(test_rank_counts) < 0;

    start_mpi(&argc, &argv);
    SRunner *runner = srunner_create(test_suite());
    srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, CK_SILENT);
    int failed = srunner_ntests_failed(runner);
    if (failed || world_rank == 0)
        srunner_print(runner, CK_NORMAL);
    srunner_free(runner);
    fflush(stdout);
    if (failed)
        end_job();
    return finish_mpi();
}
