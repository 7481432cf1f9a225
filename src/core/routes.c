#include "core/routes.h"

#include "base/error.h"
#include "comm/block/grid.h"
#include "comm/butterfly.h"
#include "comm/sparse/sparse.h"

enum { FACTORS_CHANNEL = GSQ_LINEAR };
_Static_assert((int)GSQ_CHANNELS == (int)GSQ_KINDS, "each kind needs a channel");

static gsq_stream make_stream(const gsq_collective *collective, gsq_engine *engine,
                              const gsq_group *group, gsq_channel *channel, int index)
{
    return (gsq_stream){
        .collective = collective,
        .engine = engine,
        .group = *group,
        .tag = GSQ_TAG_STREAMS + index * GSQ_STREAM_TAGS,
        .port = {engine->kernels, channel},
    };
}

/* The ranks of a single host do not add their gradients before a codec runs, so that its accuracy
 * can be tried on one machine. */
void gsq_routes_init(gsq_routes *routes, gsq_engine *engine, const gsq_group *world,
                     gsq_hosts *hosts)
{
    bool two_levels = hosts->shared && hosts->count > 1;
    const gsq_group *group = two_levels ? &hosts->lane : world;
    const gsq_collective *exact =
        hosts->shared && !two_levels ? &gsq_local_collective : &gsq_block_collective;
    gsq_channel *channel[GSQ_CHANNELS];
    for (int c = 0; c < GSQ_CHANNELS; c++) {
        bool is_exact = c == GSQ_EXACT || c == FACTORS_CHANNEL;
        channel[c] = two_levels || (hosts->shared && is_exact) ? &hosts->channels[c] : NULL;
    }
    *routes = (gsq_routes){
        .streams = {make_stream(exact, engine, group, channel[GSQ_EXACT], GSQ_EXACT),
                    make_stream(&gsq_block_collective, engine, group, channel[GSQ_BLOCK],
                                GSQ_BLOCK),
                    make_stream(&gsq_sparse_collective, engine, group, channel[GSQ_SPARSE],
                                GSQ_SPARSE),
                    make_stream(&gsq_linear_collective, engine, world, NULL, GSQ_LINEAR)},
        .factors = make_stream(exact, engine, group, channel[FACTORS_CHANNEL], GSQ_KINDS),
        .rehoming = make_stream(&gsq_local_collective, engine, group, channel[FACTORS_CHANNEL], 0),
        .ranks = world->size,
        .hosts = two_levels ? hosts->count : world->size,
        .lanes = hosts->lanes,
        .has_network = hosts->count > 1,
    };
    if (hosts->shared && !two_levels)
        routes->streams[GSQ_BLOCK].board = &hosts->board;
    routes->streams[GSQ_LINEAR].sums = &routes->factors;
    routes->merged = two_levels ? hosts->local.size : 1;
    if (routes->hosts > GSQ_GATHER_RANKS)
        routes->merged = world->size;
    routes->roundings =
        routes->hosts <= 2 ? 1 : 1 + gsq_grid_make(0, routes->hosts, engine->fanout).levels;
}

void gsq_routes_free(gsq_routes *routes)
{
    for (int kind = 0; kind < GSQ_KINDS; kind++)
        gsq_stream_destroy(&routes->streams[kind]);
    gsq_stream_destroy(&routes->factors);
    gsq_stream_destroy(&routes->rehoming);
    gsq_buffer_free(&routes->lists);
    gsq_buffer_free(&routes->state_items);
    gsq_buffer_free(&routes->shards);
}

static gsq_kind kind_of(const gsq_item *item)
{
    if (item->codec->block)
        return gsq_item_is_exact(item) ? GSQ_EXACT : GSQ_BLOCK;
    return item->codec->sparse ? GSQ_SPARSE : GSQ_LINEAR;
}

static bool is_shared(const gsq_routes *routes, const gsq_item *item)
{
    return routes->streams[kind_of(item)].port.shared != NULL;
}

bool gsq_routes_pay(const gsq_routes *routes, const gsq_item *item)
{
    const gsq_collective *collective = routes->streams[kind_of(item)].collective;
    return !collective->pays || collective->pays(item, routes->hosts);
}

const char *gsq_routes_gpu_obstacle(const gsq_routes *routes, const gsq_item *item, bool momentum)
{
    const gsq_stream *stream = &routes->streams[kind_of(item)];
    if (gsq_item_is_exact(item))
        return "it is summed exactly";
    if (!stream->collective->gpu_obstacle || !gsq_codec_is_built_in(item->codec))
        return "its codec has no GPU kernels";
    if (stream->port.shared)
        return "the ranks of a host add in its memory, unless topology=flat";
    return stream->collective->gpu_obstacle(stream, item, momentum);
}

size_t gsq_routes_parts(const gsq_routes *routes, const gsq_item *item)
{
    return is_shared(routes, item) ? (size_t)routes->lanes : 1;
}

static bool needs_rehoming(const gsq_routes *routes, const gsq_claim *claim)
{
    return claim->next.spread && is_shared(routes, &claim->item);
}

/* The host sums each array in place; afterwards every rank keeps only its own part of the sum. */
static gsq_status prepare_rehoming(gsq_routes *routes, gsq_claim *claims, size_t n, gsq_item **list)
{
    size_t tensors = 0, count = 0;
    for (size_t i = 0; i < n; i++)
        tensors += needs_rehoming(routes, &claims[i]);
    if (tensors)
        GSQ_TRY(gsq_buffer_reserve(&routes->state_items, 2 * tensors, sizeof(gsq_item)));
    for (size_t i = 0; i < n; i++) {
        const gsq_item *item = &claims[i].item;
        float *arrays[] = {item->residual, item->velocity};
        for (int a = 0; a < 2 && needs_rehoming(routes, &claims[i]); a++) {
            if (!arrays[a])
                continue;
            list[count] = (gsq_item *)routes->state_items.data + count;
            *list[count] = gsq_item_exact(arrays[a], item->count);
            list[count++]->key = item->key;
        }
        claims[i].next.spread = !is_shared(routes, item) && (item->residual || item->velocity);
    }
    return gsq_stream_prepare(&routes->rehoming, list, count);
}

static void finish_rehoming(gsq_stream *rehoming)
{
    for (size_t i = 0; i < rehoming->item_count; i++) {
        const gsq_item *item = rehoming->items[i];
        float *values = item->output;
        size_t end = item->begin + item->view.count;
        memset(values, 0, item->begin * sizeof *values);
        memset(values + end, 0, (item->count - end) * sizeof *values);
    }
    rehoming->item_count = 0;
}

/* Ranks that share a host reduce everything and keep a slice. */
static gsq_status set_shards(gsq_routes *routes, const size_t *counts)
{
    size_t *shards = NULL;
    if (counts) {
        GSQ_TRY(gsq_buffer_reserve(&routes->shards, (size_t)routes->ranks + 1, sizeof *shards));
        shards = routes->shards.data;
        for (int rank = 0; rank < routes->ranks; rank++)
            shards[rank + 1] = shards[rank] + counts[rank];
    }
    for (int kind = GSQ_EXACT; kind <= GSQ_BLOCK; kind++)
        routes->streams[kind].shards = routes->streams[kind].port.shared ? NULL : shards;
    return GSQ_OK;
}

gsq_status gsq_routes_prepare(gsq_routes *routes, gsq_claim *claims, size_t n, const size_t *counts)
{
    GSQ_TRY(set_shards(routes, counts));
    GSQ_TRY(gsq_buffer_reserve(&routes->lists, n, 3 * sizeof(gsq_item *)));
    gsq_item **list = routes->lists.data;
    size_t transfers = GSQ_BUTTERFLY_TRANSFERS;
    for (gsq_kind kind = 0; kind < GSQ_KINDS; kind++) {
        size_t count = 0;
        for (size_t i = 0; i < n; i++)
            if (claims[i].item.count && kind_of(&claims[i].item) == kind)
                list[count++] = &claims[i].item;
        GSQ_TRY(gsq_stream_prepare(&routes->streams[kind], list, count));
        transfers += routes->streams[kind].transfers;
        list += count;
    }
    GSQ_TRY(gsq_wire_reserve(&routes->factors.engine->wire, transfers + routes->factors.transfers));
    /* Last, since it borrows the factors' channel, which their stream opens again for each round.
     */
    return prepare_rehoming(routes, claims, n, list);
}

gsq_step gsq_routes_advance(gsq_routes *routes)
{
    gsq_step step = gsq_stream_advance(&routes->rehoming);
    if (step != GSQ_FINISHED)
        return step;
    finish_rehoming(&routes->rehoming);

    bool worked = false, finished = true;
    for (int kind = 0; kind < GSQ_KINDS; kind++) {
        step = gsq_stream_advance(&routes->streams[kind]);
        worked |= step == GSQ_WORKED;
        finished &= step == GSQ_FINISHED;
    }
    return finished ? GSQ_FINISHED : worked ? GSQ_WORKED : GSQ_WAITING;
}
