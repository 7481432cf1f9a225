/* Under codec=auto: is the program faster with the library, or with MPI alone? On a fast link the
 * drop-in's own work can cost more than any codec saves. So now and then the two ways take turns,
 * and all sums of the communicator then go the faster one.
 *
 * What is timed is the program's whole steps, from one of its calls to a later one. That works
 * for a non-blocking sum too, whose end only MPI sees. Each rank's clock reaches the others in
 * a vote, and all else that goes in is the same on all ranks, and so is every answer. */
#ifndef GSQ_DROPIN_INFERENCE_TRIAL_H
#define GSQ_DROPIN_INFERENCE_TRIAL_H

#include "dropin/inference/sample.h"

typedef enum {
    GSQ_BY_LIBRARY,
    GSQ_BY_MPI,
    GSQ_BY_VOTE, /* by the library, with a sample that carries the vote */
    GSQ_WAY_UNKNOWN
} gsq_way;

/* A stretch is a whole number of steps. Each turn of a way has one to settle in, and a timed one.
 */
enum { GSQ_TRIAL_TURNS = 3, GSQ_TRIAL_STRETCHES = 4 * GSQ_TRIAL_TURNS };

/* Starts as {0}. */
typedef struct {
    enum { GSQ_LEARNING, GSQ_TIMING, GSQ_VOTING, GSQ_KEEPING } phase;
    uint64_t left;    /* sums until the phase or the stretch ends */
    uint64_t learned; /* sums spent waiting for a cycle */
    uint64_t step;    /* its sums */
    int doublings;    /* of the steps in a timed stretch */
    int stretch;
    bool stretch_begins;
    double began[GSQ_TRIAL_STRETCHES + 1];
    bool mpi_won;
    int same_verdicts; /* in a row */
} gsq_trial;

/* The next sum's way. It is unknown if it depends on the decisions for all earlier sums. */
gsq_way gsq_trial_peek(const gsq_trial *trial);

/* Once for each sum, which the program made at the time `now`. `step` is the number of sums in a
 * step, or 0 if there is no cycle; it is read only where the way was unknown. */
gsq_way gsq_trial_next(gsq_trial *trial, size_t step, double now);

/* For the sum that goes by vote: this rank's share, and then the total. */
void gsq_trial_vote(const gsq_trial *trial, gsq_sample *sample);
void gsq_trial_conclude(gsq_trial *trial, const gsq_sample *total, int ranks);

#endif
