#include "coll/sparse_model.h"

#include "codecs/sparse_reference.h"

#include <string.h>

model model_create(model_settings settings, size_t hosts, size_t n, uint64_t seed)
{
    return (model){settings,
                   hosts,
                   n,
                   seed,
                   0,
                   calloc(hosts * n, sizeof(float)),
                   calloc(hosts * n, sizeof(float))};
}

void model_destroy(model *m)
{
    free(m->held);
    free(m->velocity);
}

size_t model_owner(const model *m, size_t index)
{
    uint64_t hash = gsq_mix(gsq_mix(m->seed, m->step), index / m->hosts);
    return (index + ((hash >> 32) * m->hosts >> 32)) % m->hosts;
}

static size_t k_now(const model *m)
{
    double ratio = m->settings.ratio;
    if (m->step < m->settings.warmup)
        ratio = 0.25 * pow(ratio / 0.25, (double)m->step / (double)m->settings.warmup);
    return (size_t)ceil((double)m->n * ratio - 1e-9);
}

static void accumulate(const model *m, const float *input, float *velocity, float *held)
{
    const model_settings *s = &m->settings;
    double squares = 0;
    for (size_t i = 0; i < m->n; i++)
        squares += (double)input[i] * input[i];
    float clip = s->clip > 0 && sqrt(squares) > s->clip ? (float)(s->clip / sqrt(squares)) : 1;
    double bias = s->bias_correction ? 1 - pow(s->momentum, (double)m->step + 1) : 1;
    for (size_t i = 0; i < m->n; i++) {
        float gradient = input[i] * clip;
        velocity[i] = fmaf(s->momentum, velocity[i], gradient);
        float update = s->nesterov ? fmaf(s->momentum, velocity[i], gradient) : velocity[i];
        held[i] += update * (float)(1 / bias);
    }
}

static void apply_quotas(const model *m, size_t share, float *sent)
{
    size_t *per_owner = calloc(m->hosts, sizeof *per_owner);
    for (size_t i = 0; i < m->n; i++)
        if (sent[i] != 0 && ++per_owner[model_owner(m, i)] > share + share / 2 + 16)
            sent[i] = 0;
    free(per_owner);
}

static void select_again(model *m, size_t owner, size_t share, float *sum, float *sent)
{
    float *owned = calloc(m->n, sizeof *owned);
    for (size_t i = 0; i < m->n; i++)
        owned[i] = model_owner(m, i) == owner ? sum[i] : 0;
    reference_top(m->n, owned, share, sent);
    for (size_t i = 0; i < m->n; i++) {
        if (owned[i] != 0) {
            m->held[owner * m->n + i] += owned[i] - sent[i];
            sum[i] = sent[i];
        }
    }
    free(owned);
}

void model_step(model *m, const float *inputs, float *sum)
{
    const size_t n = m->n, k = k_now(m), share = (k + m->hosts - 1) / m->hosts;
    const bool owners = m->hosts > 4;
    float *sent = calloc(n, sizeof *sent);
    memset(sum, 0, n * sizeof *sum);
    for (size_t host = 0; host < m->hosts; host++) {
        float *held = m->held + host * n, *velocity = m->velocity + host * n;
        accumulate(m, inputs + host * n, velocity, held);
        reference_top(n, held, k, sent);
        if (owners)
            apply_quotas(m, share, sent);
        for (size_t i = 0; i < n; i++) {
            sum[i] += sent[i];
            held[i] -= sent[i];
            velocity[i] = sent[i] != 0 ? 0 : velocity[i];
        }
    }
    for (size_t owner = 0; owners && owner < m->hosts; owner++)
        select_again(m, owner, share, sum, sent);
    if (m->settings.no_feedback)
        memset(m->held, 0, m->hosts * n * sizeof *m->held);
    m->step++;
    free(sent);
}
