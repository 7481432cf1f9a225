#include "lab.h"

#include "../mnist/optimizer.h"
#include "../mnist/random.h"

#include <cblas.h>
#include <stdlib.h>
#include <string.h>

#define MOMENTUM 0.9F
#define TEMPERATURE 2.0
#define TEACHER_WEIGHT 1.0

static void fail(const char *cause)
{
    fprintf(stderr, "tour: %s\n", cause);
    exit(EXIT_FAILURE);
}

void check(gsq_status status)
{
    if (status != GSQ_OK)
        fail(gsq_last_error());
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        fail("not enough memory");
    return memory;
}

void lab_create(lab *l)
{
    if (!network_create(&l->trained, BATCH, l->seed) ||
        !network_create(&l->master, BATCH, l->seed) || !network_create(&l->net, BATCH, l->seed))
        fail("not enough memory");
    for (int layer = 0; layer < LAYERS; layer++) {
        const parameter *weights = &l->net.parameters[2 * layer];
        l->weight_masks[layer] = allocate(weights->count, 1);
        l->input_masks[layer] = allocate(BATCH, weights->columns);
    }
}

void lab_free(lab *l)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        free(l->weight_masks[layer]);
        free(l->input_masks[layer]);
    }
    gsq_quantizer_destroy(&l->quantizer);
    network_free(&l->trained);
    network_free(&l->master);
    network_free(&l->net);
}

void copy_parameters(network *to, const network *from)
{
    for (int i = 0; i < PARAMETERS; i++) {
        size_t bytes = from->parameters[i].count * sizeof(float);
        memcpy(to->parameters[i].values, from->parameters[i].values, bytes);
        memset(to->parameters[i].velocity, 0, bytes);
    }
}

void lab_start(lab *l, const char *rules)
{
    gsq_quantizer_destroy(&l->quantizer);
    check(gsq_quantizer_create(rules, &l->quantizer));
    copy_parameters(&l->master, &l->trained);
    copy_parameters(&l->net, &l->trained);
}

static gsq_tensor matrix(const char *name, float *values, size_t rows, size_t columns)
{
    return (gsq_tensor){name, values, GSQ_F32, .ndim = 2, .shape = {rows, columns}};
}

gsq_tensor layer_weights(const network *net, int layer)
{
    const parameter *p = &net->parameters[2 * layer];
    return matrix(p->name, p->values, p->rows, p->columns);
}

gsq_tensor layer_input(const network *net, int layer, size_t rows)
{
    static const char *const names[LAYERS] = {"fc1.input", "fc2.input", "fc3.input"};
    return matrix(names[layer], net->activations[layer], rows, net->parameters[2 * layer].columns);
}

static void round_input(lab *l, int layer, size_t rows)
{
    gsq_tensor input = layer_input(&l->net, layer, rows);
    uint8_t *mask = l->input_masks[layer];
    if (!l->scaler) {
        check(gsq_quantizer_forward(l->quantizer, GSQ_ACTIVATION, &input, input.data, mask));
        return;
    }
    gsq_scaler_state state = {.size = sizeof state};
    check(gsq_scaler_update(l->scaler, &input));
    check(gsq_scaler_get(l->scaler, input.name, &state));
    check(gsq_fake_quantize(&input, &l->scaler_scheme, &state.param, 1, input.data, mask));
}

static void forward(lab *l, size_t rows)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        const parameter *weights = &l->net.parameters[2 * layer], *bias = weights + 1;
        int in = (int)weights->columns, out = (int)weights->rows;
        float *output = l->net.activations[layer + 1];
        round_input(l, layer, rows);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)rows, out, in, 1,
                    l->net.activations[layer], in, weights->values, in, 0, output, out);
        float least = layer + 1 < LAYERS ? 0 : -INFINITY;
        for (size_t row = 0; row < rows; row++, output += out) {
            for (int i = 0; i < out; i++) {
                float sum = output[i] + bias->values[i];
                output[i] = sum < least ? least : sum;
            }
        }
    }
}

void lab_forward(lab *l, const dataset *set, size_t first, size_t rows)
{
    for (size_t row = 0; row < rows; row++)
        network_feed(&l->net, row, set, (first + row) % set->count);
    forward(l, rows);
}

double lab_accuracy(lab *l)
{
    size_t correct = 0;
    for (size_t first = 0; first < l->test.count; first += BATCH) {
        size_t rows = l->test.count - first < BATCH ? l->test.count - first : BATCH;
        lab_forward(l, &l->test, first, rows);
        for (size_t row = 0; row < rows; row++) {
            const float *scores = l->net.activations[LAYERS] + row * CLASSES;
            int best = 0;
            for (int c = 1; c < CLASSES; c++)
                best = scores[c] > scores[best] ? c : best;
            correct += best == l->net.labels[row];
        }
    }
    return 100 * (double)correct / (double)l->test.count;
}

/* The last layer already has the labels' gradient, so the teacher's is added to it here, and to the
 * deltas that the layers below will get. */
static void add_distillation(lab *l)
{
    network *net = &l->net;
    parameter *weights = &net->parameters[PARAMETERS - 2], *bias = weights + 1;
    int in = (int)weights->columns;
    memcpy(l->trained.activations[0], net->activations[0], sizeof(float[BATCH][PIXELS]));
    network_forward(&l->trained, BATCH);
    gsq_tensor teacher = matrix("teacher", l->trained.activations[LAYERS], BATCH, CLASSES);
    gsq_tensor student = matrix("student", net->activations[LAYERS], BATCH, CLASSES);
    float delta[BATCH * CLASSES];
    check(gsq_distill_loss(&teacher, &student, TEMPERATURE,
                           TEACHER_WEIGHT * TEMPERATURE * TEMPERATURE / BATCH, NULL, delta));
    cblas_saxpy(BATCH * CLASSES, 1, delta, 1, net->deltas[LAYERS], 1);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, CLASSES, in, BATCH, 1, delta, CLASSES,
                net->activations[LAYERS - 1], in, 1, weights->gradient, in);
    for (int row = 0; row < BATCH; row++)
        cblas_saxpy(CLASSES, 1, delta + row * CLASSES, 1, bias->gradient, 1);
}

/* The straight-through gradients. The network passes none through an input that is zero, so zeroing
 * the clipped inputs stops theirs. */
static void after_layer(void *user, int layer)
{
    lab *l = user;
    gsq_tensor input = layer_input(&l->net, layer, BATCH);
    gsq_tensor gradient = layer_weights(&l->net, layer);
    gradient.data = l->net.parameters[2 * layer].gradient;
    check(gsq_fake_quantize_backward(&gradient, l->weight_masks[layer]));
    if (layer > 0)
        check(gsq_fake_quantize_backward(&input, l->input_masks[layer]));
}

static void after_layer_with_teacher(void *user, int layer)
{
    if (layer == LAYERS - 1)
        add_distillation(user);
    after_layer(user, layer);
}

static void round_weights(lab *l)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        gsq_tensor weights = layer_weights(&l->master, layer);
        parameter *rounded = &l->net.parameters[2 * layer], *bias = rounded + 1;
        check(gsq_quantizer_forward(l->quantizer, GSQ_WEIGHT, &weights, rounded->values,
                                    l->weight_masks[layer]));
        memcpy(bias->values, l->master.parameters[2 * layer + 1].values,
               bias->count * sizeof(float));
    }
}

static void update(lab *l, float rate, bool prune)
{
    for (int i = 0; i < PARAMETERS; i++) {
        parameter master = l->master.parameters[i];
        master.gradient = l->net.parameters[i].gradient;
        optimizer_update(&master, rate, MOMENTUM);
    }
    for (int layer = 0; prune && layer < LAYERS; layer++) {
        gsq_tensor weights = layer_weights(&l->master, layer);
        check(gsq_quantizer_prune(l->quantizer, &weights, NULL));
    }
}

void lab_train(lab *l, course plan)
{
    generator random = generator_for(l->seed, (uint32_t)plan.steps);
    for (long step = 0; step < plan.steps; step++) {
        for (size_t row = 0; row < BATCH; row++)
            network_feed(&l->net, row, &l->train,
                         (size_t)(generator_uniform(&random) * (double)l->train.count));
        round_weights(l);
        forward(l, BATCH);
        network_backward(&l->net, BATCH, plan.distil ? after_layer_with_teacher : after_layer, l);
        update(l, (float)(plan.rate * optimizer_schedule(step, plan.steps)), plan.prune);
    }
}
