/* When to check the sums of one type and count. A sum is compressed only after a check, but staying
 * exact is always safe, so the sums that keep staying exact are checked ever more rarely. */
#ifndef GSQ_DROPIN_INFERENCE_CHECK_SCHEDULE_H
#define GSQ_DROPIN_INFERENCE_CHECK_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

enum { GSQ_LONGEST_PATTERN = 32, GSQ_LONGEST_PAUSE = 1024 };

/* Starts as {0}. */
typedef struct {
    uint64_t history;   /* a bit for each sum that stayed exact, the latest lowest */
    int predicting_bit; /* the one that predicts the next sum */
    uint64_t streak; /* checks that found an exact sum as predicted, since the last misprediction */
    uint64_t pause;  /* sums predicted to be exact that may yet go without a check */
} gsq_check_schedule;

/* Whether the next sum is to be checked. If not, it stays exact. */
bool gsq_check_is_due(const gsq_check_schedule *checks);

/* Once for each sum, checked or not. */
void gsq_check_schedule_note(gsq_check_schedule *checks, bool exact);

#endif
