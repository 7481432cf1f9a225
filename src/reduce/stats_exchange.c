#include "reduce/stats_exchange.h"

#include "base/error.h"
#include "base/numbers.h"
#include "policy/adaptive.h"
#include "policy/budget.h"

#include <math.h>

enum { PROBE_RUNS = 32, PROBE_RUN = 16, PROBE = PROBE_RUNS * PROBE_RUN };

/* One for each tensor whose policy is due. The probes follow them, PROBE floats for each tensor. */
typedef struct {
    gsq_input_sums sums;
    gsq_squares squares;
} answer;

static bool is_asked(const gsq_stats_exchange *exchange, const gsq_transaction *txn)
{
    switch (gsq_transaction_policy(txn)) {
    case GSQ_POLICY_ADAPTIVE:
        return gsq_adaptive_is_due(&txn->adaptive, &txn->entry->settings, txn->next.step);
    case GSQ_POLICY_AUTO: return exchange->routes->has_network && gsq_budget_is_due(txn);
    default: return false;
    }
}

/* One step of each interval, the same for all tensors. It moves about, so that inputs with a period
 * are seen in all their phases. */
static bool is_sampled_step(uint64_t step, size_t interval)
{
    uint64_t before = step / interval;
    return step % interval == (before ? gsq_mix(0, before) % interval : 0);
}

static bool is_probed(const gsq_stats_exchange *exchange, const gsq_transaction *txn)
{
    if (!gsq_options_context(exchange->store->options)->summary || !txn->entry ||
        !txn->shape.count || txn->protection == GSQ_BYPASS)
        return false;
    const gsq_tensor_settings *settings = &txn->entry->settings;
    return txn->shape.count >= settings->min_size && settings->codec != &gsq_codec_none &&
           is_sampled_step(txn->next.step, settings->interval);
}

static size_t record_bytes(const gsq_stats_exchange *exchange)
{
    return exchange->answer_count * sizeof(answer) + exchange->probe_count * PROBE * sizeof(float);
}

gsq_status gsq_stats_exchange_prepare(gsq_stats_exchange *exchange, const gsq_transactions *txns,
                                      const gsq_store *store, const gsq_routes *routes,
                                      const gsq_compute *compute)
{
    exchange->txns = txns;
    exchange->store = store;
    exchange->routes = routes;
    exchange->compute = compute;
    exchange->answer_count = exchange->probe_count = 0;
    GSQ_EACH_TRANSACTION (txn, exchange->txns) {
        exchange->answer_count += is_asked(exchange, txn);
        exchange->probe_count += is_probed(exchange, txn);
    }
    if (!gsq_stats_exchange_is_needed(exchange))
        return GSQ_OK;
    if (record_bytes(exchange) > GSQ_MAX_MESSAGE)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "%zu tensors are too many to sample in one call",
                        txns->count);
    return gsq_buffer_reserve(&exchange->answers, 2, record_bytes(exchange));
}

static float *probes_of(const gsq_stats_exchange *exchange, void *record)
{
    return (void *)((answer *)record + exchange->answer_count);
}

/* Where a run of a probe starts; the same on all ranks, and new in each step. */
static size_t probe_start(const gsq_transaction *txn, size_t run, size_t *n)
{
    *n = gsq_min(PROBE_RUN, txn->shape.count);
    uint64_t seed = gsq_mix(txn->entry->key, txn->next.step);
    return gsq_mix(seed, run) % (txn->shape.count - *n + 1);
}

static void take_probe(const gsq_array_kernels *kernels, const gsq_transaction *txn, float *probe)
{
    const gsq_item *item = &txn->item;
    for (size_t run = 0, n; run < PROBE_RUNS; run++, probe += PROBE_RUN) {
        size_t first = probe_start(txn, run, &n);
        const float *values =
            gsq_values_floats(kernels, item, item->buffers.input, first, n, probe);
        kernels->scale(n, values, (float)item->pre.clip, probe);
    }
}

static void combine(const gsq_butterfly *butterfly)
{
    const gsq_stats_exchange *exchange = butterfly->user;
    const gsq_array_kernels *kernels = exchange->compute->kernels;
    answer *mine = butterfly->record;
    const answer *theirs = butterfly->incoming;
    for (size_t i = 0; i < exchange->answer_count; i++) {
        double largest = fmax(mine[i].sums.largest, theirs[i].sums.largest);
        kernels->add_f64(sizeof(answer) / sizeof(double), (const void *)&mine[i],
                         (const void *)&theirs[i], (void *)&mine[i]);
        mine[i].sums.largest = largest;
    }
    float *probes = probes_of(exchange, butterfly->record);
    kernels->add(exchange->probe_count * PROBE, probes, probes_of(exchange, butterfly->incoming),
                 probes);
}

static void give_answer(const gsq_stats_exchange *exchange, gsq_transaction *txn, answer *mine)
{
    void *scratch = gsq_compute_scratch(exchange->compute, 0, 0);
    if (gsq_transaction_policy(txn) == GSQ_POLICY_ADAPTIVE)
        mine->sums = gsq_adaptive_measure(&txn->item, &txn->entry->settings,
                                          exchange->store->loss_scale, scratch);
    else
        mine->squares = gsq_budget_measure(txn, exchange->store, exchange->routes->merged, scratch,
                                           gsq_compute_scratch(exchange->compute, 0, 1));
}

void gsq_stats_exchange_start(gsq_stats_exchange *exchange, gsq_transport *transport,
                              const gsq_group *group)
{
    size_t bytes = record_bytes(exchange);
    answer *next = memset(exchange->answers.data, 0, bytes);
    float *probe = probes_of(exchange, next);
    GSQ_EACH_TRANSACTION (txn, exchange->txns) {
        if (is_asked(exchange, txn))
            give_answer(exchange, txn, next++);
        if (is_probed(exchange, txn)) {
            take_probe(exchange->compute->kernels, txn, probe);
            probe += PROBE;
        }
    }
    exchange->butterfly = (gsq_butterfly){
        .transport = transport,
        .group = group,
        .tag = GSQ_TAG_STATISTICS,
        .record = exchange->answers.data,
        .incoming = (char *)exchange->answers.data + bytes,
        .size = bytes,
        .capacity = bytes,
        .combine = combine,
        .user = exchange,
    };
}

void gsq_stats_exchange_conclude(gsq_stats_exchange *exchange)
{
    const answer *next = exchange->answers.data;
    GSQ_EACH_TRANSACTION (txn, exchange->txns) {
        if (!is_asked(exchange, txn))
            continue;
        if (gsq_transaction_policy(txn) == GSQ_POLICY_ADAPTIVE)
            gsq_adaptive_update(&txn->adaptive, &txn->entry->settings, &next->sums,
                                txn->shape.count, exchange->butterfly.group->size);
        else
            gsq_budget_update(txn, exchange->store, &next->squares, exchange->routes->roundings);
        next++;
    }
}

static void count_error(const gsq_stats_exchange *exchange, const gsq_transaction *txn,
                        const float *exact)
{
    const gsq_item *item = &txn->item;
    gsq_counters *counters = &txn->entry->counters;
    for (size_t run = 0, n; run < PROBE_RUNS; run++, exact += PROBE_RUN) {
        size_t first = probe_start(txn, run, &n);
        if (first < item->buffers.output_begin ||
            first + n > item->buffers.output_begin + item->buffers.output_count)
            continue;
        float scratch[PROBE_RUN];
        const float *results =
            gsq_values_floats(exchange->compute->kernels, item, item->buffers.output,
                              first - item->buffers.output_begin, n, scratch);
        for (size_t i = 0; i < n; i++) {
            double wanted = exact[i] / exchange->store->loss_scale;
            double error =
                (double)results[i] * item->post.divisor / exchange->store->loss_scale - wanted;
            counters->error_squares += isfinite(error) ? error * error : 0;
            counters->exact_squares += isfinite(error) ? wanted * wanted : 0;
        }
    }
}

void gsq_stats_exchange_count_errors(const gsq_stats_exchange *exchange)
{
    if (!exchange->probe_count)
        return;
    const float *probe = probes_of(exchange, exchange->answers.data);
    GSQ_EACH_TRANSACTION (txn, exchange->txns) {
        if (!is_probed(exchange, txn))
            continue;
        if (!txn->item.outcome.nonfinite)
            count_error(exchange, txn, probe);
        probe += PROBE;
    }
}
