/* When to check the sums of one type and count. A sum is compressed only after a check, but staying
 * exact is always safe, so the sums that keep staying exact are checked ever more rarely. */
#ifndef GSQ_DROPIN_INFERENCE_CHECK_SCHEDULE_H
#define GSQ_DROPIN_INFERENCE_CHECK_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

enum { GSQ_LONGEST_PATTERN = 32, GSQ_LONGEST_PAUSE = 1024, GSQ_MOST_ASSURED = 128 };

/* Starts as {0}. */
typedef struct {
    uint64_t history;   /* a bit for each sum that stayed exact, the latest lowest */
    int predicting_bit; /* the one that predicts the next sum */
    uint64_t streak; /* checks that found an exact sum as predicted, since the last misprediction */
    uint64_t pause;  /* sums predicted to be exact that may yet go without a check */
    uint64_t assured; /* sums that will be checked in any case, after a run of gradients */
} gsq_check_schedule;

/* Whether the next sum is to be checked. If not, it stays exact. */
bool gsq_check_is_due(const gsq_check_schedule *checks);

/* How many of the next sums will be checked whatever they show, so that their checks need not wait
 * for each other. */
uint64_t gsq_checks_assured(const gsq_check_schedule *checks);

/* Whether the next sum is expected to stay exact; and whether so surely that it may do so before
 * its check has ended. */
bool gsq_check_expects_exact(const gsq_check_schedule *checks);
bool gsq_check_is_routine(const gsq_check_schedule *checks);

/* Once for each sum, checked or not. */
void gsq_check_schedule_note(gsq_check_schedule *checks, bool exact);

#endif
