#include "coll/routes.h"

#include "base/error.h"
#include "coll/butterfly.h"
#include "coll/grid.h"
#include "coll/sparse/sparse.h"

static gsq_task make_task(const gsq_task *common, const gsq_collective *collective,
                          gsq_channel *channel, int index)
{
    gsq_task task = *common;
    task.collective = collective;
    task.tag = GSQ_TAG_TASKS + index * GSQ_TASK_TAGS;
    task.channel = channel;
    task.access = gsq_channel_access(channel, common->compute->kernels);
    return task;
}

/* The ranks of a single host do not add their gradients before a codec runs, so that its accuracy
 * can be tried on one machine. */
void gsq_routes_init(gsq_routes *routes, const gsq_task *common, const gsq_group *world,
                     gsq_hosts *hosts)
{
    bool one_host = hosts->shared && hosts->count == 1, two_levels = hosts->shared && !one_host;
    const gsq_collective *exact = one_host ? &gsq_local_collective : &gsq_block_collective;
    gsq_task base = *common;
    base.group = two_levels ? hosts->across : *world;
    gsq_channel *channel[GSQ_CHANNELS] = {0};
    for (int c = 0; c < hosts->channel_count; c++)
        channel[c] = &hosts->channels[c];
    *routes = (gsq_routes){
        .tasks = {make_task(&base, exact, channel[GSQ_EXACT_CHANNEL], GSQ_EXACT),
                  make_task(&base, &gsq_block_collective, channel[GSQ_BLOCK_CHANNEL], GSQ_BLOCK),
                  make_task(&base, &gsq_sparse_collective, channel[GSQ_SPARSE_CHANNEL], GSQ_SPARSE),
                  make_task(&base, &gsq_linear_collective, NULL, GSQ_LINEAR)},
        .factors = make_task(&base, exact, channel[GSQ_FACTORS_CHANNEL], GSQ_KINDS),
        .redistribution = make_task(&base, &gsq_local_collective, channel[GSQ_FACTORS_CHANNEL], 0),
        .gather = make_task(common, &gsq_gather_collective, NULL, GSQ_BLOCK),
        .ranks = world->size,
        .hosts = two_levels ? hosts->count : world->size,
        .local_owners = hosts->local_owners,
        .has_network = hosts->count > 1,
    };
    routes->tasks[GSQ_BLOCK].slots = one_host ? &hosts->slots : NULL;
    routes->tasks[GSQ_LINEAR].group = routes->gather.group = *world;
    routes->tasks[GSQ_LINEAR].sums = &routes->factors;
    routes->factors.link = NULL; /* it is prepared again while it runs, and must not grow then */
    routes->merged = two_levels ? hosts->local.size : 1;
    if (routes->hosts > GSQ_GATHER_RANKS)
        routes->merged = world->size;
    routes->roundings =
        routes->hosts <= 2 ? 1 : 1 + gsq_grid_make(0, routes->hosts, common->fanout).levels;
}

void gsq_routes_free(gsq_routes *routes)
{
    for (int kind = 0; kind < GSQ_KINDS; kind++)
        gsq_task_destroy(&routes->tasks[kind]);
    gsq_task_destroy(&routes->factors);
    gsq_task_destroy(&routes->redistribution);
    gsq_task_destroy(&routes->gather);
    gsq_buffer_free(&routes->lists);
    gsq_buffer_free(&routes->state_items);
}

static gsq_kind kind_of(const gsq_item *item)
{
    if (item->codec->block)
        return gsq_item_is_exact(item) ? GSQ_EXACT : GSQ_BLOCK;
    return item->codec->sparse ? GSQ_SPARSE : GSQ_LINEAR;
}

static bool is_shared(const gsq_routes *routes, const gsq_item *item)
{
    return routes->tasks[kind_of(item)].channel != NULL;
}

bool gsq_routes_pay(const gsq_routes *routes, const gsq_item *item)
{
    const gsq_collective *collective = routes->tasks[kind_of(item)].collective;
    return !collective->pays || collective->pays(item, routes->hosts);
}

const char *gsq_routes_gpu_obstacle(const gsq_routes *routes, const gsq_item *item, bool momentum)
{
    const gsq_task *task = &routes->tasks[kind_of(item)];
    if (gsq_item_is_exact(item))
        return "it is summed exactly";
    if (!task->collective->gpu_obstacle || !gsq_codec_has_kernels(item->codec))
        return "its codec has no GPU kernels";
    if (task->channel)
        return "the ranks of a host add in its memory, unless topology=flat";
    return task->collective->gpu_obstacle(task, item, momentum);
}

size_t gsq_routes_parts(const gsq_routes *routes, const gsq_item *item)
{
    return is_shared(routes, item) ? (size_t)routes->local_owners : 1;
}

static bool needs_redistribution(const gsq_routes *routes, const gsq_transaction *txn)
{
    return txn->next.spread && is_shared(routes, &txn->item);
}

/* The host sums each array in place; afterwards every rank keeps only its own part of the sum. */
static gsq_status prepare_redistribution(gsq_routes *routes, gsq_transaction *txns, size_t n,
                                         gsq_item **list)
{
    size_t tensors = 0, count = 0;
    for (size_t i = 0; i < n; i++)
        tensors += needs_redistribution(routes, &txns[i]);
    if (tensors)
        GSQ_TRY(gsq_buffer_reserve(&routes->state_items, 2 * tensors, sizeof(gsq_item)));
    for (size_t i = 0; i < n; i++) {
        const gsq_item *item = &txns[i].item;
        float *arrays[] = {item->residual, item->pre.velocity};
        for (int a = 0; a < 2 && needs_redistribution(routes, &txns[i]); a++) {
            if (!arrays[a])
                continue;
            list[count] = (gsq_item *)routes->state_items.data + count;
            *list[count] = gsq_item_exact(arrays[a], item->buffers.count);
            list[count++]->key = item->key;
        }
        txns[i].next.spread = !is_shared(routes, item) && (item->residual || item->pre.velocity);
    }
    return gsq_task_prepare(&routes->redistribution, list, count);
}

static void finish_redistribution(gsq_task *redistribution)
{
    for (size_t i = 0; i < redistribution->item_count; i++) {
        const gsq_item *item = redistribution->items[i];
        float *values = item->buffers.output;
        size_t end = item->part.begin + item->view.count;
        memset(values, 0, item->part.begin * sizeof *values);
        memset(values + end, 0, (item->buffers.count - end) * sizeof *values);
    }
    redistribution->item_count = 0;
}

/* Among hosts of unequal size, gsq_reduce_scatter keeps the bytes that it has always given, which
 * are those of a whole allreduce. An exact sum has the same bytes either way. */
static void set_shards(gsq_routes *routes, const gsq_transaction *txns, size_t n)
{
    const gsq_rank_map *map = routes->tasks[GSQ_BLOCK].map;
    bool shards = n && txns->item.buffers.limits;
    routes->tasks[GSQ_EXACT].shards = shards;
    routes->tasks[GSQ_BLOCK].shards = shards && !(txns->shape.flat && map && !map->is_even);
}

gsq_status gsq_routes_prepare(gsq_routes *routes, gsq_transaction *txns, size_t n)
{
    set_shards(routes, txns, n);
    GSQ_TRY(gsq_buffer_reserve(&routes->lists, n, 3 * sizeof(gsq_item *)));
    gsq_item **list = routes->lists.data;
    size_t transfers = GSQ_DIRECT_TRANSFERS; /* the negotiation may still be under way */
    for (gsq_kind kind = 0; kind < GSQ_KINDS; kind++) {
        size_t count = 0;
        for (size_t i = 0; i < n; i++)
            if (txns[i].item.buffers.count && kind_of(&txns[i].item) == kind)
                list[count++] = &txns[i].item;
        GSQ_TRY(gsq_task_prepare(&routes->tasks[kind], list, count));
        transfers += routes->tasks[kind].transfers;
        list += count;
    }
    GSQ_TRY(
        gsq_transport_reserve(routes->factors.transport, transfers + routes->factors.transfers));
    /* Last, since it borrows the factors' channel, which their task opens for each round. */
    return prepare_redistribution(routes, txns, n, list);
}

gsq_step gsq_routes_advance(gsq_routes *routes)
{
    gsq_step step = gsq_task_advance(&routes->redistribution);
    if (step != GSQ_FINISHED)
        return step;
    finish_redistribution(&routes->redistribution);

    bool worked = false, finished = true;
    for (int kind = 0; kind < GSQ_KINDS; kind++) {
        step = gsq_task_advance(&routes->tasks[kind]);
        worked |= step == GSQ_WORKED;
        finished &= step == GSQ_FINISHED;
    }
    return finished ? GSQ_FINISHED : worked ? GSQ_WORKED : GSQ_WAITING;
}
