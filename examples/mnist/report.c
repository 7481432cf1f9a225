#include "report.h"

#include <math.h>
#include <zlib.h>

static unsigned long weights_checksum(const network *net)
{
    unsigned long sum = 0;
    for (const parameter *p = net->parameters; p < net->parameters + PARAMETERS; p++)
        sum = crc32_z(sum, (const Bytef *)p->values, p->count * sizeof *p->values);
    return sum;
}

static void print_json(const training *t, double accuracy, const traffic *bytes)
{
    printf("{\"ranks\": %d, \"seed\": %ld, \"steps\": %ld, \"accuracy\": %.6f, \"seconds\": %.4f, "
           "\"weights\": \"%08lx\", ",
           t->ranks, t->recipe.seed, t->step, accuracy, t->seconds, weights_checksum(&t->net));
    if (bytes)
        printf("\"sent_bytes\": %.0f, \"plain_bytes\": %.0f, ", bytes->sent, bytes->plain);
    printf("\"curve\": [");
    for (const evaluation *e = t->curve; e < t->curve + t->evaluations; e++) {
        printf("%s{\"step\": %ld, \"seconds\": %.4f, \"accuracy\": %.6f, \"loss\": ",
               e == t->curve ? "" : ", ", e->step, e->seconds, e->accuracy);
        if (isfinite(e->loss))
            printf("%.6f}", e->loss);
        else
            printf("null}");
    }
    printf("]}\n");
}

static void print_text(const training *t, double accuracy, const traffic *bytes)
{
    printf("accuracy  %.2f%% of %zu test images\n", 100 * accuracy, t->test.count);
    printf("time      %.2f s of training, %d rank%s\n", t->seconds, t->ranks,
           t->ranks == 1 ? "" : "s");
    if (bytes && bytes->plain > 0)
        printf("sent      %.1f MB a rank in place of %.1f MB: %.1f%% saved\n", bytes->sent / 1e6,
               bytes->plain / 1e6, fmax(0, 100 * (1 - bytes->sent / bytes->plain)));
    printf("weights   %08lx (CRC-32)\n", weights_checksum(&t->net));
}

void report_print(training *t, const traffic *bytes)
{
    double accuracy = training_accuracy(t);
    if (t->rank == 0)
        (t->recipe.json ? print_json : print_text)(t, accuracy, bytes);
    fflush(stdout);
}
