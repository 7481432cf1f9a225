#include "dropin/entry/init.h"

#include "base/numbers.h"
#include "dropin/compress/communicator.h"
#include "dropin/compress/contexts.h"
#include "dropin/compress/report.h"
#include "dropin/entry/options.h"
#include "dropin/entry/preflight.h"
#include "dropin/marker.h"
#include "dropin/staging/host_regions.h"
#include "sys/launcher.h"

static atomic_bool saw_init, saw_bypass;

/* The sizes of Fortran's types depend on how MPI was built, and it may lack them. */
static void list_real_types(void)
{
    const MPI_Datatype types[] = {
        MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION,
#ifdef MPI_REAL4
        MPI_REAL4,
#endif
#ifdef MPI_REAL8
        MPI_REAL8,
#endif
    };
    for (size_t i = 0; i < GSQ_COUNT_OF(types); i++) {
        int size = 0;
        if (types[i] != MPI_DATATYPE_NULL)
            PMPI_Type_size(types[i], &size);
        if (size != sizeof(float) && size != sizeof(double))
            continue;
        gsq_job.reals[gsq_job.real_count].type = types[i];
        gsq_job.reals[gsq_job.real_count++].dtype = size == sizeof(float) ? GSQ_F32 : GSQ_F64;
    }
}

static void set_up(void)
{
    PMPI_Comm_rank(MPI_COMM_WORLD, &gsq_job.rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &gsq_job.ranks);
    gsq_preflight_job();
    PMPI_Comm_dup(MPI_COMM_WORLD, &gsq_job.world);
    if (gsq_job_load_options() != GSQ_OK) {
        if (gsq_job.rank == 0)
            gsq_warn("%s", gsq_last_error());
        PMPI_Finalize();
        fflush(NULL);
        _Exit(EXIT_FAILURE); /* the program's exit handlers may expect a working MPI */
    }
    list_real_types();
    gsq_communicators_start();
    gsq_find_host_regions();
    gsq_job.running = true;
}

int gsq_job_start(int *argc, char ***argv, int required, int *provided)
{
    int code, level;
    gsq_preflight_library();
    gsq_marker_set();
    saw_init = true;
    if (gsq_job_asks_for_thread())
        code = PMPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, provided ? provided : &level);
    else
        code = provided ? PMPI_Init_thread(argc, argv, required, provided) : PMPI_Init(argc, argv);
    if (code == MPI_SUCCESS)
        set_up();
    return code;
}

static bool mpi_has_started(void)
{
    int started = 0;
    return PMPI_Initialized(&started) == MPI_SUCCESS && started;
}

void gsq_job_adopt(void)
{
    if (saw_init || !mpi_has_started())
        return;
    gsq_marker_set();
    saw_init = true;
    set_up();
}

void gsq_job_stop(void)
{
    if (!gsq_job.running)
        return;
    gsq_communicators_finish();
    gsq_job.running = false;
    gsq_contexts_finish();
    gsq_devices_finish();
    gsq_report_finish();
    gsq_job_unload_options();
    PMPI_Comm_free(&gsq_job.world);
}

int gsq_job_finish(void)
{
    gsq_job_stop();
    return PMPI_Finalize();
}

GSQ_API int MPI_Init(int *argc, char ***argv)
{
    return gsq_job_start(argc, argv, MPI_THREAD_SINGLE, NULL);
}

GSQ_API int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    int level;
    return gsq_job_start(argc, argv, required, provided ? provided : &level);
}

GSQ_API int MPI_Finalize(void)
{
    return gsq_job_finish();
}

static const char bypassed[] = "MPI was started without a call to the drop-in's MPI_Init. Another "
                               "tool may come before it in LD_PRELOAD or on the link line";

void gsq_job_explain_bypass(void)
{
    if (saw_init || saw_bypass || atomic_exchange(&saw_bypass, true))
        return;
    gsq_preflight_library();
    gsq_marker_set();
    if (gsq_launcher_is_first_rank())
        gsq_warn("nothing is compressed: %s",
                 mpi_has_started() ? bypassed
                                   : "the program sums without having called MPI_Init, as one that "
                                     "uses MPI sessions may. The drop-in needs MPI_COMM_WORLD");
}

__attribute__((destructor)) static void explain_idleness(void)
{
    if (saw_init || saw_bypass)
        return;
    if (mpi_has_started()) {
        gsq_marker_set();
        gsq_warn("nothing was compressed: %s", bypassed);
    } else if (gsq_marker_is_unset() && gsq_launcher_is_first_rank()) {
        gsq_warn("nothing was compressed: no call to MPI_Init or MPI_Allreduce was seen. The "
                 "drop-in cannot reach Gloo, NCCL or an MPI that is linked statically");
    }
}
