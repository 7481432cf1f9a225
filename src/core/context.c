/* Creating and destroying a context. Each step that can fail on one rank alone is followed by an
 * agreement, before anything collective depends on it. */
#include "core/context.h"

#include "base/numbers.h"
#include "core/environment.h"
#include "core/progress.h"

static gsq_status set_up_alone(gsq_context *ctx, const char *argument, char **statement)
{
    GSQ_TRY(gsq_environment_parse(&ctx->environment, argument, NULL, "gsq_create",
                                  &ctx->store.options, statement));
    GSQ_TRY(gsq_machine_open(&ctx->machine));
    return gsq_hosts_init(&ctx->hosts, &ctx->world);
}

static gsq_status start_engine(gsq_context *ctx, const gsq_context_settings *settings)
{
    enum { ARRAYS_IN_A_PASS = 4, SMALLEST_TILE = 256 };
    gsq_engine *engine = &ctx->engine;
    size_t l1_floats = gsq_machine_describe(ctx->machine)->l1_bytes / sizeof(float);
    engine->tile = gsq_min(GSQ_CHUNK, gsq_round_up(l1_floats / ARRAYS_IN_A_PASS, SMALLEST_TILE));
    engine->simd = settings->simd;
    engine->kernels = gsq_array_kernels_for(settings->simd);
    engine->segment = settings->segment;
    engine->fanout = settings->fanout;
    size_t threads = settings->threads
                         ? settings->threads
                         : gsq_machine_own_cores(ctx->machine, (size_t)ctx->hosts.machine_ranks);
    GSQ_TRY(gsq_workers_create(ctx->machine, threads, &engine->workers));
    GSQ_TRY(gsq_buffer_reserve(&engine->scratch, threads * GSQ_SCRATCH_CHUNKS * GSQ_CHUNK,
                               sizeof(double)));
    return gsq_wire_reserve(&engine->wire, GSQ_BUTTERFLY_TRANSFERS);
}

static gsq_status set_up_together(gsq_context *ctx)
{
    const gsq_context_settings *settings = gsq_options_context(ctx->store.options);
    const gsq_machine_info *machine = gsq_machine_describe(ctx->machine);
    GSQ_TRY(gsq_hosts_connect(&ctx->hosts, &ctx->world, ctx->machine, (int)settings->host,
                              settings->topology == GSQ_TOPOLOGY_FLAT));
    gsq_store_init(&ctx->store, ctx->store.options,
                   machine->memory_bytes / 2 / (size_t)ctx->hosts.machine_ranks);
    ctx->store.rank = ctx->world.rank;
    ctx->placement.staging_only = settings->gpu_staging;
    ctx->store.cache_bytes = machine->l2_bytes;
    GSQ_TRY(start_engine(ctx, settings));
    gsq_routes_init(&ctx->routes, &ctx->engine, &ctx->world, &ctx->hosts);
    GSQ_TRY(gsq_watch_init(&ctx->watch, &ctx->world, settings->stall, settings->timeout));
    GSQ_TRY(gsq_queue_init(&ctx->queue, settings->progress));
    if (settings->trace)
        GSQ_TRY(gsq_trace_open(settings->trace, &ctx->engine, &ctx->world, &ctx->trace));
    return GSQ_OK;
}

/* Without the other ranks, what MPI frees only collectively has to stay. */
static void free_context(gsq_context *ctx, bool together)
{
    gsq_queue_free(&ctx->queue);
    gsq_workers_destroy(ctx->engine.workers);
    gsq_watch_free(&ctx->watch);
    gsq_hosts_close(&ctx->hosts, together);
    gsq_machine_close(ctx->machine);
    gsq_store_free(&ctx->store);
    gsq_environment_free(&ctx->environment);
    gsq_buffer_free(&ctx->engine.scratch);
    gsq_wire_free(&ctx->engine.wire);
    if (ctx->queue.buffers_in_use)
        return;
    gsq_trace_close(ctx->trace);
    gsq_routes_free(&ctx->routes);
    gsq_reduction_free(&ctx->reduction);
    gsq_placement_free(&ctx->placement);
    free(ctx);
}

static gsq_status set_up(gsq_context *ctx, const char *argument)
{
    char *statement = NULL;
    gsq_status status = gsq_environment_share(&ctx->environment, &ctx->world, argument);
    if (status == GSQ_OK)
        status = set_up_alone(ctx, argument, &statement);
    status = gsq_agree_now(&ctx->world, status, statement ? statement : "");
    free(statement);
    GSQ_TRY(status);
    GSQ_TRY(gsq_agree_now(&ctx->world, set_up_together(ctx), ""));
    if (ctx->trace)
        gsq_trace_set_origin(ctx->trace);
    return GSQ_OK;
}

gsq_status gsq_create(MPI_Comm comm, const char *options, gsq_context **ctx)
{
    gsq_group world;
    if (ctx)
        *ctx = NULL;
    GSQ_TRY(gsq_group_duplicate(comm, &world));
    gsq_context *created = gsq_calloc(1, sizeof *created);
    gsq_status status = created ? GSQ_OK : GSQ_ERR_MEMORY;
    if (!ctx)
        status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_create got a NULL pointer for the context");
    status = gsq_agree_now(&world, status, "gradsqueeze " PACKAGE_VERSION);
    if (status == GSQ_OK && created && ctx) {
        created->world = world;
        status = set_up(created, options);
        if (status == GSQ_OK) {
            *ctx = created;
            return GSQ_OK;
        }
    }
    if (created)
        free_context(created, status != GSQ_ERR_MPI);
    MPI_Comm_free(&world.comm);
    return status;
}

gsq_status gsq_context_agree(gsq_context *ctx, gsq_status status, const char *statement)
{
    gsq_call call = {.statement = statement, .status = status};
    return gsq_queue_run(ctx, &call);
}

/* A rank that is still making other calls gets an error from each, until it too gives up. There are
 * two votes, because a late rank would take the ballot of one that has since timed out for a yes,
 * and wait for it in MPI for ever. That a context had broken down before is no news. */
static gsq_status take_leave(gsq_context *ctx)
{
    gsq_progress_pause(ctx);
    bool was_broken = ctx->queue.failure != GSQ_OK;
    gsq_progress_resume(ctx);
    int passed = 0;
    do
        passed += gsq_context_agree(ctx, GSQ_OK, "a call to gsq_destroy") == GSQ_OK;
    while (passed < 2 && !ctx->queue.failure);
    return was_broken ? GSQ_OK : ctx->queue.failure;
}

gsq_status gsq_destroy(gsq_context **handle)
{
    if (!handle)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_destroy got a NULL pointer");
    gsq_context *ctx = *handle;
    if (!ctx)
        return GSQ_OK;
    GSQ_TRY(gsq_mpi_check_running());
    gsq_status status = take_leave(ctx);
    if (ctx->world.rank == 0 && gsq_options_context(ctx->store.options)->summary)
        gsq_print_summary(ctx, stderr);
    gsq_check_globs(ctx, NULL, 0);
    gsq_status pending = gsq_queue_drop_requests(&ctx->queue);

    MPI_Comm comm = ctx->world.comm;
    bool together = !ctx->queue.failure && gsq_watch_settle(&ctx->watch);
    free_context(ctx, together);
    if (together)
        MPI_Comm_free(&comm);
    *handle = NULL;
    return pending != GSQ_OK ? pending : status;
}
