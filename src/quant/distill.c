/* The distillation loss of Hinton, Vinyals and Dean (2015), without their factor of T^2. It works
 * on log-probabilities in fp64, measured from each row's largest logit, so nothing overflows. */
#include "base/memory.h"
#include "quant/source.h"

#include <stdlib.h>

static void log_softmax(const gsq_source *source, size_t at, size_t n, double temperature,
                        float *scratch, double *out)
{
    const float *logits = gsq_source_read(source, at, n, scratch);
    gsq_interval range;
    source->quant->bounds(n, logits, &range);
    double sum = 0;
    for (size_t i = 0; i < n; i++) {
        out[i] = ((double)logits[i] - range.high) / temperature;
        sum += exp(out[i]);
    }
    double log_sum = log(sum);
    for (size_t i = 0; i < n; i++)
        out[i] -= log_sum;
}

static gsq_status distill(const gsq_source *teacher, const gsq_source *student, double temperature,
                          double weight, double *losses, void *gradient)
{
    const gsq_tensor *shape = student->tensor;
    size_t classes = shape->ndim ? shape->shape[shape->ndim - 1] : 0;
    GSQ_QUANT_NEED(classes, "tensor '%.200s' needs a last axis of at least one class",
                   student->name);
    GSQ_TRY(gsq_source_check_finite(teacher));
    GSQ_TRY(gsq_source_check_finite(student));
    double *log_p = gsq_calloc(gsq_min(classes, student->count), 3 * sizeof *log_p);
    if (!log_p)
        return GSQ_ERR_MEMORY;
    for (size_t at = 0; at < student->count; at += classes) {
        double *log_q = log_p + classes, loss = 0;
        float *row = (float *)(log_q + classes);
        log_softmax(teacher, at, classes, temperature, row, log_p);
        log_softmax(student, at, classes, temperature, row, log_q);
        for (size_t i = 0; i < classes; i++) {
            double p = exp(log_p[i]);
            loss += p * (log_p[i] - log_q[i]);
            row[i] = (float)(weight * (exp(log_q[i]) - p) / temperature);
        }
        if (losses)
            losses[at / classes] = weight * fmax(loss, 0);
        if (gradient)
            gsq_source_write(student, gradient, at, classes, row);
    }
    free(log_p);
    return GSQ_OK;
}

gsq_status gsq_distill_loss(const gsq_tensor *teacher, const gsq_tensor *student,
                            double temperature, double weight, double *losses, void *gradient)
{
    gsq_source teaching, learning;
    GSQ_QUANT_NEED(temperature >= 1e-30 && isfinite(temperature),
                   "temperature must be finite and at least 1e-30, not %g", temperature);
    GSQ_QUANT_NEED(isfinite(weight), "weight must be finite, not %g", weight);
    GSQ_TRY(gsq_source_open(teacher, &teaching));
    GSQ_TRY(gsq_source_open(student, &learning));
    GSQ_TRY(gsq_source_match(&teaching, student));
    GSQ_QUANT_RETURN(distill(&teaching, &learning, temperature, weight, losses, gradient));
}
