#include "kernels/harness.h"

#include "kernels/lane.h"
#include "support/random.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

/* As floats, the guards are NaN, so a kernel that reads them also shows. */
enum { MAX_BUFFERS = 256, GUARD_SIZE = 128, GUARD_BYTE = 0xff };

typedef enum {
    NORMAL,
    ZEROS,
    CONSTANT,
    TIES,
    SPARSE,
    OUTLIER,
    ANY_SCALE,
    TINY,
    HUGE_VALUES,
    ANY_FINITE,
    ONE_NON_FINITE,
    SPECIALS,
    ANY_BITS,
    KIND_COUNT
} data_kind;

typedef struct {
    unsigned char *memory;
    size_t start, size;
    bool compared;
} buffer;

typedef struct {
    kernel_run run; /* first, so that a run leads to its trial */
    data_kind kind;
    uint64_t seed, draws;
    size_t count;
    buffer buffers[MAX_BUFFERS];
} trial;

kernel_case *kernel_cases;

static uint64_t draw(kernel_run *run)
{
    trial *self = (trial *)run;
    return gsq_mix(self->seed, self->draws++);
}

uint64_t kernel_choose(kernel_run *run, uint64_t limit)
{
    return draw(run) % limit;
}

static void *allocate(kernel_run *run, size_t count, size_t element_size, bool compared)
{
    trial *self = (trial *)run;
    size_t start = GUARD_SIZE + kernel_choose(run, 16) * element_size, size = count * element_size;
    unsigned char *memory = malloc(start + size + GUARD_SIZE);
    if (!memory || self->count == MAX_BUFFERS)
        abort();
    memset(memory, GUARD_BYTE, start + size + GUARD_SIZE);
    self->buffers[self->count++] = (buffer){memory, start, size, compared};
    return memory + start;
}

void *kernel_scratch(kernel_run *run, size_t count, size_t element_size)
{
    return allocate(run, count, element_size, false);
}

void *kernel_noise(kernel_run *run, size_t count, size_t element_size)
{
    unsigned char *bytes = allocate(run, count, element_size, true);
    size_t size = count * element_size;
    for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
        uint64_t bits = draw(run);
        memcpy(bytes + i, &bits, gsq_min(sizeof bits, size - i));
    }
    return bytes;
}

static float make_value(data_kind kind, uint64_t seed, size_t i, size_t count)
{
    static const float specials[] = {INFINITY, -INFINITY, NAN,      -NAN,    0,
                                     -0.0F,    FLT_MAX,   -FLT_MAX, FLT_MIN, FLT_TRUE_MIN,
                                     65504,    65520,     0x1p-25F, 1,       -1};
    float normal = random_normal(seed, i);
    uint32_t bits = (uint32_t)gsq_mix(~seed, i);
    bool chosen = i == seed % count;
    switch (kind) {
    case ZEROS: return bits & 1 ? 0.0F : -0.0F;
    case CONSTANT: return random_normal(seed, 0);
    case TIES: return (float)((int)(bits % 29) - 14) / 2;
    case SPARSE: return bits % 16 ? 0 : normal;
    case OUTLIER: return chosen ? normal * 1e30F : normal;
    case ANY_SCALE: return ldexpf(normal, (int)(seed % 270) - 145);
    case TINY: return ldexpf(normal, -125 - (int)(seed % 24));
    case HUGE_VALUES: return gsq_lane_clamp(normal / 2, -1, 1) * FLT_MAX;
    case ANY_FINITE: return gsq_bits_float(isfinite(gsq_bits_float(bits)) ? bits : bits >> 2);
    case ONE_NON_FINITE: return chosen ? specials[bits % 4] : normal;
    case SPECIALS: return specials[bits % GSQ_COUNT_OF(specials)];
    case ANY_BITS: return gsq_bits_float(bits);
    default: return normal;
    }
}

float *kernel_floats(kernel_run *run, size_t count)
{
    float *values = allocate(run, count, sizeof *values, true);
    uint64_t seed = draw(run);
    for (size_t i = 0; i < count; i++)
        values[i] = make_value(((trial *)run)->kind, seed, i, count);
    return values;
}

static bool guards_intact(const buffer *b)
{
    for (size_t i = 0; i < GUARD_SIZE; i++)
        if ((b->memory[b->start - 1 - i] & b->memory[b->start + b->size + i]) != GUARD_BYTE)
            return false;
    return true;
}

/* NULL, or the fault. */
static const char *compare_trials(const trial *expected, const trial *actual)
{
    static char text[96];
    if (expected->count != actual->count)
        return "the number of buffers differs";
    for (size_t k = 0; k < expected->count; k++) {
        const buffer *e = &expected->buffers[k], *a = &actual->buffers[k];
        if (e->size != a->size || !guards_intact(e) || !guards_intact(a)) {
            (void)snprintf(text, sizeof text, "buffer %zu was overrun or differs in size", k);
            return text;
        }
        const unsigned char *want = e->memory + e->start, *got = a->memory + a->start;
        if (!e->compared || memcmp(want, got, e->size) == 0)
            continue;
        size_t at = 0;
        while (want[at] == got[at])
            at++;
        (void)snprintf(text, sizeof text, "byte %zu of buffer %zu is %02x, not %02x", at, k,
                       got[at], want[at]);
        return text;
    }
    return NULL;
}

static const char *compare_once(const kernel_case *test, gsq_simd simd, size_t n, data_kind kind)
{
    static trial trials[2];
    for (int t = 0; t < 2; t++) {
        trials[t] = (trial){.run = {t ? simd : GSQ_SIMD_SCALAR, n, kind < ONE_NON_FINITE},
                            .kind = kind,
                            .seed = gsq_mix(n, kind)};
        test->body(&trials[t].run);
    }
    const char *fault = compare_trials(&trials[0], &trials[1]);
    for (int t = 0; t < 2; t++)
        for (size_t k = 0; k < trials[t].count; k++)
            free(trials[t].buffers[k].memory);
    return fault;
}

const char *kernel_compare(const kernel_case *test, gsq_simd simd)
{
    static const size_t lengths[] = {0,  1,  2,  3,  7,   8,   9,   15,  16,  17,  31,   32,  33,
                                     47, 63, 64, 65, 100, 128, 255, 256, 257, 600, 1024, 4099};
    static char text[256];
    for (size_t l = 0; l < GSQ_COUNT_OF(lengths); l++) {
        for (int kind = 0; kind < KIND_COUNT; kind++) {
            const char *fault = compare_once(test, simd, lengths[l], (data_kind)kind);
            if (fault) {
                (void)snprintf(text, sizeof text, "%s on %s, n = %zu, data kind %d: %s", test->name,
                               gsq_simd_name(simd), lengths[l], kind, fault);
                return text;
            }
        }
    }
    return NULL;
}
