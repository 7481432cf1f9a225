/* Creating and destroying a context. Each step that can fail on one rank alone is followed by a
 * negotiation, before anything collective depends on it. */
#include "core/create.h"

#include "base/numbers.h"
#include "core/request.h"
#include "transport/endpoint.h"
#include "transport/over_endpoint.h"

static gsq_status set_up_alone(gsq_context *ctx, const char *argument, char **statement)
{
    GSQ_TRY(gsq_environment_parse(&ctx->environment, argument, NULL, "gsq_create",
                                  &ctx->store.options, statement));
    GSQ_TRY(gsq_machine_open(&ctx->machine));
    return gsq_hosts_init(&ctx->hosts, &ctx->world);
}

static gsq_status set_up_collectives(gsq_context *ctx, const gsq_context_settings *settings)
{
    size_t threads = settings->threads
                         ? settings->threads
                         : gsq_machine_own_cores(ctx->machine, (size_t)ctx->hosts.machine_ranks);
    GSQ_TRY(gsq_compute_init(&ctx->compute, ctx->machine, settings->simd, threads));
    GSQ_TRY(gsq_rank_map_init(&ctx->rank_map, &ctx->hosts, &ctx->world));
    gsq_task common = {.transport = &ctx->transport,
                       .map = ctx->rank_map.hosts ? &ctx->rank_map : NULL,
                       .compute = &ctx->compute,
                       .link = &ctx->link,
                       .segment = settings->segment,
                       .fanout = settings->fanout};
    gsq_routes_init(&ctx->routes, &common, &ctx->world, &ctx->hosts);
    return GSQ_OK;
}

static gsq_status set_up_progress(gsq_context *ctx, const gsq_context_settings *settings)
{
    gsq_reduction *reduction = &ctx->reduction;
    reduction->world = &ctx->world;
    reduction->transport = &ctx->transport;
    reduction->compute = &ctx->compute;
    reduction->store = &ctx->store;
    reduction->routes = &ctx->routes;
    reduction->placement = &ctx->placement;
    reduction->totals = &ctx->totals;
    reduction->link = &ctx->link;
    reduction->strays = &ctx->strays;
    reduction->negotiation.shared_records =
        ctx->hosts.shared_records.ranks ? &ctx->hosts.shared_records : NULL;
    GSQ_TRY(gsq_reduction_init(reduction));
    ctx->progress.reduction = reduction;
    ctx->progress.machine = ctx->machine;
    ctx->progress.shares_memory = ctx->hosts.shared;
    gsq_context_settings own = *settings;
    if (ctx->world.endpoint && !gsq_options_writes(ctx->store.options, "timeout"))
        own.timeout = gsq_endpoint_timeout(ctx->world.endpoint);
    return gsq_progress_init(&ctx->progress, &own);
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
    GSQ_TRY(set_up_collectives(ctx, settings));
    GSQ_TRY(set_up_progress(ctx, settings));
    if (settings->trace)
        GSQ_TRY(
            gsq_trace_open(settings->trace, &ctx->transport, &ctx->world, &ctx->reduction.trace));
    gsq_followers_init(&ctx->progress.followers, &ctx->reduction, &ctx->hosts);
    return GSQ_OK;
}

/* Without the other ranks, what MPI frees only collectively has to stay. */
static void free_context(gsq_context *ctx, bool together)
{
    gsq_progress_free(&ctx->progress);
    gsq_compute_free(&ctx->compute);
    gsq_hosts_close(&ctx->hosts, together);
    gsq_rank_map_free(&ctx->rank_map);
    gsq_machine_close(ctx->machine);
    gsq_store_free(&ctx->store);
    gsq_environment_free(&ctx->environment);
    gsq_transport_free(&ctx->transport);
    if (ctx->progress.buffers_in_use)
        return;
    gsq_trace_close(ctx->reduction.trace);
    gsq_followers_free(&ctx->progress.followers);
    gsq_routes_free(&ctx->routes);
    gsq_reduction_free(&ctx->reduction);
    gsq_placement_free(&ctx->placement);
    free(ctx);
}

/* An estimate if they differ in their ranks, but 1 on all ranks or on none. */
static int count_machines(const gsq_context *ctx)
{
    return (int)gsq_div_up((size_t)ctx->world.size, (size_t)ctx->hosts.machine_ranks);
}

static gsq_status set_up(gsq_context *ctx, const char *argument)
{
    char *statement = NULL;
    gsq_status status = gsq_environment_share(&ctx->environment, &ctx->world, argument);
    if (status == GSQ_OK)
        status = set_up_alone(ctx, argument, &statement);
    status = gsq_negotiate(&ctx->world, status, statement ? statement : "");
    free(statement);
    GSQ_TRY(status);
    GSQ_TRY(gsq_negotiate(&ctx->world, set_up_together(ctx), ""));
    GSQ_TRY(gsq_rank_map_fill(&ctx->rank_map, &ctx->hosts, &ctx->world, &ctx->transport));
    GSQ_TRY(gsq_link_measure(&ctx->link, &ctx->world, count_machines(ctx)));
    if (ctx->reduction.trace)
        gsq_trace_set_origin(ctx->reduction.trace);
    return GSQ_OK;
}

gsq_status gsq_context_create(gsq_group world, const char *options, gsq_context **ctx)
{
    gsq_context *created = gsq_calloc(1, sizeof *created);
    gsq_status status = created ? GSQ_OK : GSQ_ERR_MEMORY;
    if (!ctx)
        status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_create got a NULL pointer for the context");
    status = gsq_negotiate(&world, status, "gradsqueeze " PACKAGE_VERSION);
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
    gsq_group_free(&world, true);
    return status;
}

gsq_status gsq_create_on(gsq_endpoint *endpoint, const char *options, gsq_context **ctx)
{
    gsq_group world;
    if (ctx)
        *ctx = NULL;
    GSQ_TRY(gsq_group_of_endpoint(endpoint, &world));
    return gsq_context_create(world, options, ctx);
}

/* A rank that is still making other calls gets an error from each, until it too gives up. There are
 * two negotiations, because a late rank would take the proposal of one that has since timed out for
 * a yes, and wait for it in MPI for ever. That a context had broken down before is no news. */
static gsq_status negotiate_the_end(gsq_context *ctx)
{
    gsq_progress_pause(&ctx->progress);
    bool was_broken = ctx->progress.failure != GSQ_OK;
    gsq_progress_resume(&ctx->progress);
    int passed = 0;
    do
        passed += gsq_context_negotiate(ctx, GSQ_OK, "a call to gsq_destroy") == GSQ_OK;
    while (passed < 2 && !ctx->progress.failure);
    return was_broken ? GSQ_OK : ctx->progress.failure;
}

gsq_status gsq_destroy(gsq_context **handle)
{
    if (!handle)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_destroy got a NULL pointer");
    gsq_context *ctx = *handle;
    if (!ctx)
        return GSQ_OK;
    GSQ_TRY(ctx->world.backend->check_running());
    gsq_status status = negotiate_the_end(ctx);
    gsq_context_print_reports(ctx);
    gsq_check_globs(ctx, NULL, 0);
    gsq_status pending = gsq_queue_drop_requests(&ctx->progress.queue);

    gsq_group world = ctx->world;
    bool together = !ctx->progress.failure && gsq_watchdog_drain(&ctx->progress.watchdog);
    free_context(ctx, together);
    gsq_group_free(&world, together);
    *handle = NULL;
    return pending != GSQ_OK ? pending : status;
}
