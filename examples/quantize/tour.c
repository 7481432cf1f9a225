/* Trains the Fashion-MNIST network, takes it through each kind of quantisation, and prints what
 * that costs in accuracy. Calibration and reconstruction see training images only. */
#include "../mnist/blas.h"
#include "../mnist/flags.h"
#include "lab.h"

#include <stdlib.h>
#include <string.h>

#define TWO_BITS "int2, scale=mse"
#define TRAINING_RATE 0.05
#define TUNING_RATE 0.01

typedef struct {
    const char *data;
    long seed, steps, tuning_steps, batches, iterations, images;
    bool validate;
} settings;

typedef struct {
    settings set;
    lab lab;
    double baseline;
} tour;

/* Runs the network on training images, and gives each one's input to a layer. */
static gsq_tensor collect_inputs(tour *t, int layer)
{
    gsq_tensor batch = layer_input(&t->lab.net, layer, BATCH), all = batch;
    size_t bytes = BATCH * batch.shape[1] * sizeof(float);
    all.shape[0] *= (size_t)t->set.batches;
    all.data = allocate((size_t)t->set.batches, bytes);
    for (long i = 0; i < t->set.batches; i++) {
        lab_forward(&t->lab, &t->lab.train, (size_t)i * BATCH, BATCH);
        memcpy((char *)all.data + (size_t)i * bytes, batch.data, bytes);
    }
    return all;
}

/* Packs the weights and unpacks them into the network, so that what is evaluated is what would be
 * stored. A layer is reconstructed on the outputs of the rounded layers before it. */
static void pack_weights(tour *t, bool reconstruct)
{
    lab *l = &t->lab;
    copy_parameters(&l->net, &l->master);
    for (int layer = 0; layer < LAYERS; layer++) {
        gsq_tensor weights = layer_weights(&l->net, layer);
        gsq_tensor inputs = reconstruct ? collect_inputs(t, layer) : (gsq_tensor){0};
        gsq_qtensor *packed;
        check(gsq_quantizer_weights(l->quantizer, &weights, reconstruct ? &inputs : NULL, &packed));
        if (packed)
            check(gsq_dequantize(packed, &weights));
        gsq_qtensor_destroy(&packed);
        free(inputs.data);
    }
}

static double print_row(tour *t, const char *title)
{
    size_t zeros = 0, count = 0;
    for (int layer = 0; layer < LAYERS; layer++) {
        const parameter *weights = &t->lab.net.parameters[2 * layer];
        for (size_t i = 0; i < weights->count; i++, count++)
            zeros += weights->values[i] == 0;
    }
    gsq_size_report size = {.size = sizeof size};
    check(gsq_quantizer_size(t->lab.quantizer, NULL, &size));
    double accuracy = lab_accuracy(&t->lab);
    printf("%-40s %8.2f %6.2f %8.0f %6.1f %5.0f%%\n", title, accuracy,
           t->baseline ? t->baseline - accuracy : 0, (double)size.bytes / 1024, size.ratio,
           100 * (double)zeros / (double)count);
    fflush(stdout);
    return accuracy;
}

static void train_float_model(tour *t)
{
    lab_start(&t->lab, "none");
    lab_train(&t->lab, (course){t->set.steps, .rate = TRAINING_RATE});
    copy_parameters(&t->lab.trained, &t->lab.master);
    pack_weights(t, false);
    t->baseline = print_row(t, "fp32");
}

static void after_training(tour *t, const char *title, const char *scheme, bool reconstruct)
{
    char rules[128];
    snprintf(rules, sizeof rules, "%s, iterations=%ld", scheme, t->set.iterations);
    lab_start(&t->lab, rules);
    pack_weights(t, reconstruct);
    print_row(t, title);
}

static void with_calibrator(tour *t)
{
    lab *l = &t->lab;
    lab_start(l, "int8, mode=static, activation_scale=mse");
    pack_weights(t, false);
    gsq_quantizer_enable(l->quantizer, 0);
    for (long i = 0; i < t->set.batches; i++) {
        lab_forward(l, &l->train, (size_t)i * BATCH, BATCH);
        for (int layer = 0; layer < LAYERS; layer++) {
            gsq_tensor input = layer_input(&l->net, layer, BATCH);
            check(gsq_calibrator_observe(gsq_quantizer_calibrator(l->quantizer), &input,
                                         GSQ_NO_AXIS));
        }
    }
    gsq_quantizer_enable(l->quantizer, 1);
    print_row(t, "int8, static");
}

static void with_scaler(tour *t)
{
    lab *l = &t->lab;
    gsq_scaler_settings pace = GSQ_SCALER_INIT;
    pace.warmup = (uint64_t)t->set.batches / 2;
    l->scaler_scheme = (gsq_scheme)GSQ_SCHEME_INIT;
    l->scaler_scheme.type = GSQ_QUANT_UINT;
    l->scaler_scheme.symmetric = 0;
    lab_start(l, "int8");
    pack_weights(t, false);
    check(gsq_scaler_create(&l->scaler_scheme, &pace, &l->scaler));
    for (long i = 0; i < t->set.batches; i++)
        lab_forward(l, &l->train, (size_t)i * BATCH, BATCH);
    print_row(t, "int8, dynamic scaler");
    gsq_scaler_destroy(&l->scaler);
}

static void with_pruning(tour *t)
{
    char rules[128];
    snprintf(rules, sizeof rules, "int8, mode=qat, sparsity=80%%, prune_steps=%ld",
             (t->set.tuning_steps + 3) / 4);
    lab_start(&t->lab, rules);
    lab_train(&t->lab, (course){t->set.tuning_steps, TUNING_RATE, .prune = true});
    gsq_quantizer_freeze(t->lab.quantizer, 1);
    pack_weights(t, false);
    print_row(t, "80% pruned, int8, fine-tuned");
}

/* The ranges stay those of nearest rounding, so the rows at 2 bits differ only in their codes and
 * biases. */
static void with_training(tour *t, const char *title, bool distil)
{
    lab_start(&t->lab, TWO_BITS);
    gsq_quantizer_freeze(t->lab.quantizer, 1);
    lab_train(&t->lab, (course){t->set.tuning_steps, TUNING_RATE, .distil = distil});
    pack_weights(t, false);
    print_row(t, title);
}

static void run(tour *t)
{
    printf("%-40s %8s %6s %8s %6s %6s\n", "weights", "accuracy", "lost", "KiB", "ratio", "zeros");
    train_float_model(t);
    with_calibrator(t);
    after_training(t, "int8, dynamic", "int8, mode=dynamic", false);
    with_scaler(t);
    after_training(t, "int4, nearest", "int4, scale=mse", false);
    after_training(t, "int4, reconstructed", "int4, scale=mse", true);
    with_pruning(t);
    after_training(t, "int2, nearest", TWO_BITS, false);
    after_training(t, "int2, reconstructed", TWO_BITS, true);
    with_training(t, "int2, quantisation-aware", false);
    with_training(t, "int2, quantisation-aware, distilled", true);
}

static bool read_flags(settings *set, int argc, char **argv, problem *p)
{
    bool help = false;
    *set = (settings){"/usr/share/datasets/fashion-mnist",
                      .seed = 1,
                      .steps = 2400,
                      .tuning_steps = 600,
                      .batches = 32,
                      .iterations = 500};
    const flag flags[] = {
        {"--data", "folder of IDX files (default: Debian's Fashion-MNIST)", .text = &set->data},
        {"--seed", "for the weights and the choice of images (1)", .whole = &set->seed,
         .most = 2e9},
        {"--steps", "of training (2400)", .whole = &set->steps, .least = 1, .most = 1e9},
        {"--tuning-steps", "of each fine-tuning (600)", .whole = &set->tuning_steps, .least = 1,
         .most = 1e9},
        {"--batches", "for calibration and reconstruction (32)", .whole = &set->batches, .least = 1,
         .most = 1000},
        {"--iterations", "of reconstruction (500)", .whole = &set->iterations, .most = 1e6},
        {"--images", "score at most this many (all)", .whole = &set->images, .least = 1,
         .most = 1e9},
        {"--validate", "hold out a sixth of the training images and score those, to try settings",
         .on = &set->validate},
        {"--help", "print this", .on = &help},
        {0},
    };
    const flag *const tables[] = {flags, NULL};
    if (!flags_parse(tables, argc, argv, p))
        return false;
    if (help) {
        puts("Usage: tour [FLAG [VALUE]]...\nTrains a network and quantises it in several ways.\n");
        flags_print_help(tables);
        exit(EXIT_SUCCESS);
    }
    return true;
}

static bool choose_sets(tour *t, const dataset *train, const dataset *test, problem *p)
{
    lab *l = &t->lab;
    l->train = *train;
    l->test = *test;
    if (t->set.validate) {
        l->test.count = train->count / 6;
        l->train.count -= l->test.count;
        l->test.pixels = train->pixels + l->train.count * PIXELS;
        l->test.labels = train->labels + l->train.count;
    }
    if (t->set.images && (size_t)t->set.images < l->test.count)
        l->test.count = (size_t)t->set.images;
    l->test.mean = train->mean;
    l->test.deviation = train->deviation;
    return (l->train.count && l->test.count) || complain(p, "%s has too few images", t->set.data);
}

int main(int argc, char **argv)
{
    blas_prepare(argv);
    tour t = {0};
    dataset train = {0}, test = {0};
    problem p = {0};
    bool ready =
        read_flags(&t.set, argc, argv, &p) && dataset_load(&train, t.set.data, PART_TRAIN, &p) &&
        dataset_load(&test, t.set.data, PART_TEST, &p) && choose_sets(&t, &train, &test, &p);
    if (ready) {
        t.lab.seed = (uint32_t)t.set.seed;
        lab_create(&t.lab);
        run(&t);
        lab_free(&t.lab);
    } else {
        fprintf(stderr, "tour: %s\n", p.text);
    }
    dataset_free(&train);
    dataset_free(&test);
    return ready ? EXIT_SUCCESS : EXIT_FAILURE;
}
