#include "network.h"

#include "random.h"

#include <cblas.h>
#include <stdlib.h>
#include <string.h>

static const int widths[LAYERS + 1] = {PIXELS, 512, 256, CLASSES};
static const char *const names[PARAMETERS] = {"fc1.weight", "fc1.bias",   "fc2.weight",
                                              "fc2.bias",   "fc3.weight", "fc3.bias"};

/* Smaller probabilities count as this one: denormal products would slow the BLAS down. */
#define LEAST_LOG_PROBABILITY (-40.0F)

static float *take(float **next, size_t count)
{
    float *taken = *next;
    *next += count;
    return taken;
}

bool network_create(network *net, size_t batch, uint32_t seed)
{
    size_t floats = 2 * batch * PIXELS;
    for (int l = 0; l < LAYERS; l++)
        floats += (3 * (widths[l] + 1) + 2 * batch) * widths[l + 1];
    float *next = calloc(floats, sizeof *next);
    *net = (network){.batch = batch, .labels = malloc(batch), .memory = next};
    if (!net->memory || !net->labels) {
        network_free(net);
        return false;
    }

    for (int l = 0; l <= LAYERS; l++) {
        net->activations[l] = take(&next, batch * widths[l]);
        net->deltas[l] = take(&next, batch * widths[l]);
    }
    generator random = generator_for(seed, 0);
    for (int i = 0; i < PARAMETERS; i++) {
        parameter *p = &net->parameters[i];
        bool is_bias = i % 2;
        *p = (parameter){names[i], widths[i / 2 + 1], .columns = is_bias ? 1 : widths[i / 2]};
        p->count = p->rows * p->columns;
        p->values = take(&next, p->count);
        p->gradient = take(&next, p->count);
        p->velocity = take(&next, p->count);
        for (size_t j = 0; !is_bias && j < p->count; j++)
            p->values[j] = (float)(generator_normal(&random) * sqrt(2 / (double)p->columns));
    }
    return true;
}

void network_free(network *net)
{
    free(net->memory);
    free(net->labels);
    *net = (network){0};
}

void network_feed(network *net, size_t row, const dataset *set, size_t index)
{
    dataset_image(set, index, net->activations[0] + row * PIXELS);
    net->labels[row] = set->labels[index];
}

void network_forward(network *net, size_t rows)
{
    for (int l = 0; l < LAYERS; l++) {
        int in = widths[l];
        int out = widths[l + 1];
        float *output = net->activations[l + 1];
        for (size_t row = 0; row < rows; row++)
            memcpy(output + row * out, net->parameters[2 * l + 1].values, out * sizeof *output);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)rows, out, in, 1,
                    net->activations[l], in, net->parameters[2 * l].values, in, 1, output, out);
        if (l + 1 < LAYERS)
            for (size_t i = 0; i < rows * out; i++)
                output[i] = output[i] < 0 ? 0 : output[i];
    }
}

static int best_class(const float *scores)
{
    int best = 0;
    for (int c = 1; c < CLASSES; c++)
        if (scores[c] > scores[best])
            best = c;
    return best;
}

/* Returns one image's loss, and writes its derivative times `weight`. */
static float cross_entropy(const float *scores, int label, float weight, float *delta)
{
    float top = scores[best_class(scores)];
    float total = 0;
    for (int c = 0; c < CLASSES; c++) {
        delta[c] = expf(fmaxf(scores[c] - top, LEAST_LOG_PROBABILITY));
        total += delta[c];
    }
    for (int c = 0; c < CLASSES; c++)
        delta[c] = weight * (delta[c] / total - (float)(c == label));
    return logf(total) - (scores[label] - top);
}

static void compute_gradients(network *net, int l, size_t rows)
{
    int in = widths[l];
    int out = widths[l + 1];
    const float *delta = net->deltas[l + 1];
    float *bias = net->parameters[2 * l + 1].gradient;
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, out, in, (int)rows, 1, delta, out,
                net->activations[l], in, 0, net->parameters[2 * l].gradient, in);
    memset(bias, 0, out * sizeof *bias);
    for (size_t row = 0; row < rows; row++)
        cblas_saxpy(out, 1, delta + row * out, 1, bias, 1);
}

static void propagate(network *net, int l, size_t rows)
{
    int in = widths[l];
    int out = widths[l + 1];
    float *delta = net->deltas[l];
    const float *input = net->activations[l];
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)rows, in, out, 1,
                net->deltas[l + 1], out, net->parameters[2 * l].values, in, 0, delta, in);
    for (size_t i = 0; i < rows * in; i++) {
        float passed = delta[i]; /* read in either case, so that the loop vectorises */
        delta[i] = input[i] > 0 ? passed : 0;
    }
}

float network_backward(network *net, size_t rows, layer_hook *done, void *user)
{
    float loss = 0;
    for (size_t row = 0; row < rows; row++)
        loss += cross_entropy(net->activations[LAYERS] + row * CLASSES, net->labels[row],
                              1 / (float)rows, net->deltas[LAYERS] + row * CLASSES);
    for (int l = LAYERS - 1; l >= 0; l--) {
        compute_gradients(net, l, rows);
        if (done)
            done(user, l);
        if (l > 0)
            propagate(net, l, rows);
    }
    return loss / (float)rows;
}

size_t network_count_correct(network *net, const dataset *set, size_t first, size_t end)
{
    size_t correct = 0;
    for (; first < end; first += net->batch) {
        size_t rows = end - first < net->batch ? end - first : net->batch;
        for (size_t row = 0; row < rows; row++)
            network_feed(net, row, set, first + row);
        network_forward(net, rows);
        for (size_t row = 0; row < rows; row++)
            correct += best_class(net->activations[LAYERS] + row * CLASSES) == net->labels[row];
    }
    return correct;
}
