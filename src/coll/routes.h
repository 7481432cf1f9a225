/* The tasks of a context, and which one an item takes. */
#ifndef GSQ_COLL_ROUTES_H
#define GSQ_COLL_ROUTES_H

#include "coll/task.h"
#include "shm/hosts.h"
#include "state/transaction.h"

typedef enum { GSQ_EXACT, GSQ_BLOCK, GSQ_SPARSE, GSQ_LINEAR, GSQ_KINDS } gsq_kind;

/* All that one call uses. */
enum { GSQ_CALL_TAGS = GSQ_TAG_TASKS + (GSQ_KINDS + 1) * GSQ_TASK_TAGS };

typedef struct {
    gsq_task tasks[GSQ_KINDS];
    gsq_task factors; /* the linear task's exact sums */
    /* Moves state that is spread over a host's ranks to the local owners that now own it. */
    gsq_task redistribution;
    gsq_task gather; /* runs alone, so it can use the block task's tags */
    gsq_buffer lists, state_items;
    int ranks, hosts, local_owners; /* `hosts` exchange compressed messages */
    int roundings;                  /* of a value on its way through a block codec */
    int merged;                     /* inputs that are added before a sparse codec last selects */
    bool has_network;               /* an exact sum would send messages */
} gsq_routes;

/* `common` gives what all tasks share: the transport, the threads and the options. */
void gsq_routes_init(gsq_routes *routes, const gsq_task *common, const gsq_group *world,
                     gsq_hosts *hosts);
void gsq_routes_free(gsq_routes *routes);

/* Whether the item's codec beats an exact sum here. */
bool gsq_routes_pay(const gsq_routes *routes, const gsq_item *item);

/* As in gsq_collective. */
const char *gsq_routes_gpu_obstacle(const gsq_routes *routes, const gsq_item *item, bool momentum);

/* The number of ranks on a host that divide the item's state among them. */
size_t gsq_routes_parts(const gsq_routes *routes, const gsq_item *item);

/* Sorts the items into tasks and allocates for them. */
gsq_status gsq_routes_prepare(gsq_routes *routes, gsq_transaction *txns, size_t n);

gsq_step gsq_routes_advance(gsq_routes *routes);

#endif
