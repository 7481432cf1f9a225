#include "dropin/compress/sample_exchange.h"

#include "base/tensor.h"
#include "dropin/staging/device.h"
#include "transport/over_mpi.h"

enum { WORDS = sizeof(gsq_sample) / sizeof(int32_t), TAGS = 32768 };

/* NULL if a buffer lies on a GPU that cannot be opened. */
static const gsq_sample_values *pick(gsq_sample_values *picked, const gsq_sum *sum)
{
    size_t indices[GSQ_SAMPLE_PLACES];
    if (sum->buffers.on_gpu && !sum->buffers.device)
        return NULL;
    if (!sum->buffers.on_gpu || sum->buffers.input_on_host)
        gsq_sample_pick(picked, sum);
    else
        gsq_device_gather(sum->buffers.device, picked, gsq_mpi_call_input(&sum->call), indices,
                          gsq_sample_places(sum->count, indices), gsq_dtype_size(sum->dtype));
    return picked;
}

void gsq_sample_exchange_take(gsq_sample_exchange *exchange, const gsq_sum *sum, int ranks)
{
    gsq_sample_values picked;
    gsq_sample_take(&exchange->sample, sum, pick(&picked, sum), ranks);
}

static void add_samples(const gsq_butterfly *butterfly)
{
    int32_t *own = butterfly->record;
    const int32_t *other = butterfly->incoming;
    for (size_t i = 0; i < WORDS; i++)
        own[i] += other[i];
}

static void open_channel(gsq_sample_channel *c, MPI_Comm comm)
{
    c->group = gsq_group_of(comm);
    c->transport = (gsq_transport){.requests = c->requests,
                                   .counters = c->counters,
                                   .finished = c->finished,
                                   .statuses = c->statuses,
                                   .capacity = GSQ_SAMPLE_TRANSFERS};
}

void gsq_sample_exchange_start(gsq_sample_exchange *e, gsq_sample_channel *channel, MPI_Comm comm)
{
    if (!channel->started)
        open_channel(channel, comm);
    e->butterfly = (gsq_butterfly){.transport = &channel->transport,
                                   .group = &channel->group,
                                   .tag = (int)(channel->started++ % TAGS),
                                   .record = &e->sample,
                                   .incoming = &e->incoming,
                                   .size = sizeof e->sample,
                                   .capacity = sizeof e->sample,
                                   .combine = add_samples};
    e->is_under_way = gsq_butterfly_advance(&e->butterfly) != GSQ_FINISHED;
}

/* A failure lasts, and ends all exchanges. */
bool gsq_sample_channel_poll(gsq_sample_channel *channel)
{
    bool moved = false;
    return gsq_transport_poll(&channel->transport, false, &moved) != GSQ_OK || moved;
}

void gsq_sample_exchange_advance(gsq_sample_exchange *e)
{
    if (!e->is_under_way)
        return;
    gsq_transport *transport = e->butterfly.transport;
    if ((e->code = transport->error) != MPI_SUCCESS)
        gsq_transport_drain(transport);
    e->is_under_way =
        e->code == MPI_SUCCESS && gsq_butterfly_advance(&e->butterfly) != GSQ_FINISHED;
}

void gsq_sample_exchange_run(gsq_sample_exchange *e, MPI_Comm comm)
{
    e->code = PMPI_Allreduce(MPI_IN_PLACE, &e->sample, WORDS, MPI_INT32_T, MPI_SUM, comm);
}
