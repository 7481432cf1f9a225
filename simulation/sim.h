/* What the files of the timing program share. All simulated ranks run in one thread and share its
 * globals; another rank runs only while this one is inside SMPI. */
#ifndef SIM_H
#define SIM_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

/* With the linker's --wrap=NAME, the library's calls to NAME reach wrap_NAME. */
#define SIM_WRAP(name)                                                                             \
    __typeof__(name) real_##name __asm__("__real_" #name), wrap_##name __asm__("__wrap_" #name)

#ifdef SMPI_H
#include <simgrid/actor.h>
#else /* for the linters, which read these files with another MPI's header */
void *smpi_shared_malloc(size_t size, const char *file, int line);
void sg_actor_sleep_for(double seconds);
#endif

/* Each has a price for one unit: an element or entry, unless it says otherwise. "Cold" work reads
 * or writes the gradient in memory, and "warm" work finds its floats in the cache. */
/* clang-format off */
#define SIM_ACCOUNTS(X)                                                                            \
    X(encode_warm) X(encode_cold) X(decode_warm) X(decode_cold)                                    \
    X(pack_warm) X(pack_cold) X(unpack_warm) X(unpack_cold) /* the same for exact fp32 */          \
    X(add) X(project_left) X(project_right) X(withdraw) X(expand)                                  \
    X(preview) X(absorb) X(choose) X(sort_by_owner) X(select_again) X(collect)                     \
    X(put_entries) X(take_entries) X(scatter_entries)                                              \
    X(other)           /* the library's remaining time, for each call of a kernel */               \
    X(send) X(receive) /* a message */                                                             \
    X(send_byte) X(receive_byte)                                                                   \
    X(idle)            /* not the library's time */
/* clang-format on */

#define SIM_ENUMERATE(name) SIM_##name,
typedef enum { SIM_ACCOUNTS(SIM_ENUMERATE) SIM_ACCOUNT_COUNT } sim_account;

typedef struct {
    bool measuring; /* kernels run and are timed; otherwise they are skipped and charged for */
    const float *gradients; /* of all ranks */
    size_t gradient_count;
    char *shared; /* as large as a gradient; it takes almost no memory, and SMPI never copies it */
} sim_state;

extern sim_state sim;

_Noreturn void sim_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* ledger.c */

/* Takes ACCOUNT=NANOSECONDS. */
void sim_set_price(const char *assignment);

/* Books units of work, and the time until the next switch, to an account. Returns the last one. */
sim_account sim_switch(sim_account account, size_t units);

/* The same for a kernel's call, which also pays its share of `other`. */
sim_account sim_enter_kernel(sim_account account, size_t units);

/* Spends the simulated time that this rank owes. Must precede every call into SMPI. */
void sim_settle(void);

/* Starts afresh. Reading the clock takes time too, which from now on is left out. */
void sim_reset_measurements(void);

/* As a JSON object. */
void sim_print_prices(void);

/* transport.c: messages that all ranks' libraries have sent. */
size_t sim_messages(void);

#endif
