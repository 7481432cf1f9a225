/* Non-blocking sums. Each communicator that has them gets a thread, which takes them in order as
 * blocking ones. The program holds a generalized request, so all of MPI's wait and test calls work,
 * and the sum finishes whatever the program does meanwhile. */
#ifndef GSQ_DROPIN_COURIER_H
#define GSQ_DROPIN_COURIER_H

#include "dropin/job.h"
#include "dropin/peers.h"

#include <stdatomic.h>

/* Sums that have been posted and are not yet done, in the whole process. */
extern atomic_int gsq_couriers_load;

typedef struct {
    int code;
    MPI_Comm comm;
    bool handled; /* MPI has called the error handler already, or the communicator is freed */
} gsq_failure;

/* While this is set, a failed sum that the thread completes is noted there, and MPI is told that it
 * succeeded. Its status gets this source, which means nothing for a collective, and the code as its
 * tag. */
extern GSQ_THREAD_LOCAL gsq_failure *gsq_caught_failure;
enum { GSQ_FAILED_SOURCE = -0x677371 };

/* Copies the sum and its hint. Returns an MPI error code. Blocks only if no thread can be started.
 */
int gsq_courier_post(gsq_peers *peers, const gsq_sum *sum, MPI_Request *request);

/* Gives the program a request that completes once `has_ended` has returned true, with the code that
 * it then gave. One thread polls all of these in turn; without it, this blocks. */
typedef bool gsq_courier_test(void *argument, int *code);
int gsq_courier_poll(gsq_courier_test *has_ended, void *argument, MPI_Request *request);

/* Waits until its sums are done. */
void gsq_courier_drain(gsq_courier *courier);

/* Returns at once. The courier finishes its sums, frees its peers and ends. */
void gsq_courier_dismiss(gsq_courier *courier);

/* These wait until all sums are done, and until all couriers have ended, which
 * dismisses the one that polls. */
void gsq_couriers_drain_all(void);
void gsq_couriers_await_all(void);

/* Leaves the core to the couriers for a moment, or until a sum is done. */
void gsq_couriers_give_way(void);

/* Between the polls of a wait that began at `start`: naps if it has grown long. */
void gsq_courier_pause(double start);

/* MPI_Wait, except that on a courier's thread it leaves the core to the program when idle. */
int gsq_courier_wait(MPI_Request *request);

#endif
