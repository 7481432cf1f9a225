/* What the launcher says about this process. An MPI that does not know the launcher makes each
 * process a job of its own, and says nothing. */
#ifndef GSQ_SYS_LAUNCHER_H
#define GSQ_SYS_LAUNCHER_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline long gsq_launcher_number(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* The variable that counts the job's processes, or NULL. An mpirun may itself run under srun, so
 * the least of its kind has the say. SLURM_NTASKS would not do: a batch script has it too. */
static inline const char *gsq_launcher_size_variable(void)
{
    static const char *const of_mpi[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"};
    const char *least = NULL;
    for (size_t i = 0; i < sizeof of_mpi / sizeof *of_mpi; i++)
        if (gsq_launcher_number(of_mpi[i]) > 0 &&
            (!least || gsq_launcher_number(of_mpi[i]) < gsq_launcher_number(least)))
            least = of_mpi[i];
    /* srun --pty gives a terminal to one task, in which the user starts programs by hand. */
    if (!least && gsq_launcher_number("SLURM_STEP_NUM_TASKS") > 1 && !getenv("SLURM_PTY_PORT"))
        return "SLURM_STEP_NUM_TASKS";
    return least;
}

static inline bool gsq_launcher_is_present(void)
{
    return gsq_launcher_size_variable() || getenv("OMPI_COMM_WORLD_RANK") || getenv("PMIX_RANK") ||
           getenv("PMI_RANK");
}

/* For a message that every process could print. True without a launcher. */
static inline bool gsq_launcher_is_first_rank(void)
{
    static const char *const ranks[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
                                        "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof ranks / sizeof *ranks; i++)
        if (getenv(ranks[i]))
            return gsq_launcher_number(ranks[i]) == 0;
    return true;
}

enum { GSQ_LAUNCHER_COMPLAINT_SIZE = 256 };

/* Whether the launcher started several processes while MPI_COMM_WORLD has one. Then says so. */
static inline bool gsq_launcher_is_unknown(int ranks, char complaint[GSQ_LAUNCHER_COMPLAINT_SIZE])
{
    const char *variable = gsq_launcher_size_variable();
    if (ranks > 1 || !variable || gsq_launcher_number(variable) < 2)
        return false;
    snprintf(complaint, GSQ_LAUNCHER_COMPLAINT_SIZE, "%s is %ld, but MPI has only this process: %s",
             variable, gsq_launcher_number(variable),
             *variable == 'S' ? "give srun the --mpi that suits this MPI, or use its mpirun"
                              : "the launcher belongs to another MPI");
    return true;
}

#endif
