/* A group of ranks, and what its back end has to offer. Only set-up and the watchdog call the back
 * end directly; collectives go through transport.h. */
#ifndef GSQ_TRANSPORT_GROUP_H
#define GSQ_TRANSPORT_GROUP_H

#include <gradsqueeze/types.h>

#include <stdbool.h>

#ifdef GSQ_WITHOUT_MPI
typedef char gsq_mpi_comm, gsq_mpi_request, gsq_mpi_status, gsq_mpi_window; /* never read */
#else
#include <mpi.h>
typedef MPI_Comm gsq_mpi_comm;
typedef MPI_Request gsq_mpi_request;
typedef MPI_Status gsq_mpi_status;
typedef MPI_Win gsq_mpi_window;
#endif

typedef struct gsq_backend gsq_backend;
typedef struct gsq_transport gsq_transport;

typedef struct {
    const gsq_backend *backend; /* NULL until the group exists */
    int rank, size;
    gsq_mpi_comm comm;
    /* Without MPI: */
    struct gsq_endpoint *endpoint;
    int *members; /* the endpoint's rank for each of the group's; NULL if they are the same */
    int id;       /* keeps its messages apart from those of the endpoint's other groups */
} gsq_group;

/* Memory that the ranks of a machine share. Each rank has a part of `part_bytes`. */
typedef struct {
    bool is_open;
    size_t part_bytes;
    gsq_mpi_window handle;
    char *mapping; /* without MPI */
} gsq_window;

typedef enum { GSQ_FOLD_SUM, GSQ_FOLD_MIN } gsq_fold;

struct gsq_backend {
    /* The bytes to keep in flight even on a short link, to cover the back end's own delays. */
    size_t least_window;

    /* As their namesakes in transport.h. `tag` includes the transport's first_tag. */
    void (*send)(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                 const void *data, size_t size, size_t *pending);
    void (*receive)(gsq_transport *transport, const gsq_group *group, int peer, int tag, void *data,
                    size_t capacity, size_t *pending);
    gsq_status (*poll)(gsq_transport *transport, bool block, bool *moved);
    void (*abandon)(gsq_transport *transport);
    void (*drain)(gsq_transport *transport);

    /* NULL if transfers move only while they are polled. Else it sleeps until one has ended in any
     * transport, or for `seconds`. */
    void (*await_any)(const gsq_group *group, double seconds);

    /* Empty messages that are never waited for, since the peer may be gone. `signal` says whether
     * it went out, and `take_signal` gives the sender of one that has arrived, or -1. */
    bool (*signal)(const gsq_group *group, int peer, int tag);
    int (*take_signal)(const gsq_group *group, int tag);

    /* Fails if nearly any other call would end the program, as after MPI_Finalize. */
    gsq_status (*check_running)(void);
    /* Whether several threads may call it at once. */
    bool (*allows_threads)(void);

    /* Collective, and they wait. A broadcast is from rank 0, and a fold leaves all the result. */
    gsq_status (*broadcast)(const gsq_group *group, void *data, size_t size);
    gsq_status (*fold)(const gsq_group *group, gsq_fold how, int64_t *values, int count);
    /* The ranks with the same colour, sorted by `order` and then by rank. */
    gsq_status (*split)(const gsq_group *group, int colour, int order, gsq_group *part);
    gsq_status (*split_by_machine)(const gsq_group *group, gsq_group *part);
    /* Unless `together`, these two leave behind what only all ranks can free. */
    void (*free_group)(gsq_group *group, bool together);
    void (*close_window)(gsq_window *window, const gsq_group *group, bool together);

    /* Collective, among ranks of one machine. It may fail on some ranks only. */
    gsq_status (*open_window)(gsq_window *window, const gsq_group *group);
    gsq_status (*find_part)(const gsq_window *window, int rank, char **part);
    /* Collective. Afterwards every rank sees what the others wrote before. */
    gsq_status (*sync_window)(const gsq_window *window, const gsq_group *group);
};

static inline void gsq_group_free(gsq_group *group, bool together)
{
    if (group->backend)
        group->backend->free_group(group, together);
    group->backend = NULL;
}

#endif
