#include "support/parallel.h"

#include <stdio.h>

int world_rank, world_size;

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--rank-counts") == 0)
        return puts(test_rank_counts) < 0;

    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);

    SRunner *runner = srunner_create(test_suite());
    srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, CK_SILENT);
    int failed = srunner_ntests_failed(runner);
    if (failed || world_rank == 0)
        srunner_print(runner, CK_NORMAL);
    srunner_free(runner);
    fflush(stdout);
    if (failed)
        MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Finalize();
    return 0;
}
