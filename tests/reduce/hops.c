#include "reduce/hops.h"

#include <utlist.h>

enum { MOST_RANKS = 16, MOST_HOPS = 2000 };

typedef struct {
    int peer, tag, size;
} envelope;

typedef struct transfer {
    envelope about;
    void *data;
    MPI_Request request; /* of a receive */
    struct transfer *prev, *next;
} transfer;

static bool is_open;
static transfer *sent, *arrived, *expected;

static int query(void *state, MPI_Status *status)
{
    (void)state;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_BYTE, 0);
}

static int release(void *state)
{
    (void)state;
    return MPI_SUCCESS;
}

static int cancel(void *state, int is_complete)
{
    (void)state, (void)is_complete;
    return MPI_SUCCESS;
}

static int world_rank_of(MPI_Comm comm, int rank)
{
    MPI_Group group, world;
    int found;
    MPI_Comm_group(comm, &group);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_translate_ranks(group, 1, &rank, world, &found);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    return found;
}

static void add_message(transfer **list, envelope about, const void *data)
{
    transfer *message = job_alloc(1, sizeof *message);
    message->about = about;
    message->data = job_alloc((size_t)about.size, 1);
    if (about.size)
        memcpy(message->data, data, (size_t)about.size);
    DL_APPEND(*list, message);
}

static void remove_message(transfer **list, transfer *message)
{
    DL_DELETE(*list, message);
    free(message->data);
    free(message);
}

static void match(transfer *receive)
{
    transfer *message = arrived;
    while (message &&
           (message->about.peer != receive->about.peer || message->about.tag != receive->about.tag))
        message = message->next;
    if (!message)
        return;
    ck_assert_int_le(message->about.size, receive->about.size);
    memcpy(receive->data, message->data, (size_t)message->about.size);
    MPI_Grequest_complete(receive->request);
    remove_message(&arrived, message);
    DL_DELETE(expected, receive);
    free(receive);
}

INTERPOSED int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag,
                         MPI_Comm comm, MPI_Request *request)
{
    if (!is_open)
        return PMPI_Isend(data, count, type, peer, tag, comm, request);
    add_message(&sent, (envelope){world_rank_of(comm, peer), tag, count}, data);
    MPI_Grequest_start(query, release, cancel, NULL, request);
    return MPI_Grequest_complete(*request);
}

INTERPOSED int MPI_Irecv(void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
                         MPI_Request *request)
{
    if (!is_open)
        return PMPI_Irecv(data, count, type, peer, tag, comm, request);
    MPI_Grequest_start(query, release, cancel, NULL, request);
    transfer *receive = job_alloc(1, sizeof *receive);
    *receive = (transfer){{world_rank_of(comm, peer), tag, count}, data, *request, NULL, NULL};
    DL_APPEND(expected, receive);
    match(receive);
    return MPI_SUCCESS;
}

/* Each rank's messages in a row, each behind its envelope. */
static char *pack(int *sizes, int *starts)
{
    size_t total = 0;
    for (const transfer *message = sent; message; message = message->next)
        total += sizeof(envelope) + (size_t)message->about.size;
    char *bytes = job_alloc(total, 1), *at = bytes;
    for (int peer = 0; peer < world_size; peer++) {
        starts[peer] = (int)(at - bytes);
        for (const transfer *message = sent; message; message = message->next) {
            if (message->about.peer != peer)
                continue;
            memcpy(at, &message->about, sizeof(envelope));
            memcpy(at + sizeof(envelope), message->data, (size_t)message->about.size);
            at += sizeof(envelope) + (size_t)message->about.size;
        }
        sizes[peer] = (int)(at - bytes) - starts[peer];
    }
    while (sent)
        remove_message(&sent, sent);
    return bytes;
}

static void unpack(const char *bytes, int size, int source)
{
    envelope about;
    for (const char *at = bytes; at < bytes + size; at += sizeof about + (size_t)about.size) {
        memcpy(&about, at, sizeof about);
        about.peer = source;
        add_message(&arrived, about, at + sizeof about);
    }
}

static void deliver(void)
{
    int sizes[MOST_RANKS], starts[MOST_RANKS], in_sizes[MOST_RANKS],
        in_starts[MOST_RANKS + 1] = {0};
    char *outgoing = pack(sizes, starts);
    MPI_Alltoall(sizes, 1, MPI_INT, in_sizes, 1, MPI_INT, MPI_COMM_WORLD);
    for (int peer = 0; peer < world_size; peer++)
        in_starts[peer + 1] = in_starts[peer] + in_sizes[peer];
    char *incoming = job_alloc((size_t)in_starts[world_size], 1);
    MPI_Alltoallv(outgoing, sizes, starts, MPI_BYTE, incoming, in_sizes, in_starts, MPI_BYTE,
                  MPI_COMM_WORLD);
    for (int peer = 0; peer < world_size; peer++)
        unpack(incoming + in_starts[peer], in_sizes[peer], peer);
    for (transfer *receive = expected, *next; receive; receive = next) {
        next = receive->next;
        match(receive);
    }
    free(incoming);
    free(outgoing);
}

void hops_open(void)
{
    ck_assert_int_le(world_size, MOST_RANKS);
    is_open = true;
}

/* A test may return before it has done all that it could, but a second does not. */
static bool have_finished(gsq_request **requests, int count, gsq_status *statuses)
{
    int unfinished = 0;
    for (int i = 0; i < 2 * count; i++) {
        int done = 0;
        if (!requests[i / 2])
            continue;
        gsq_status status = gsq_test(&requests[i / 2], &done);
        if (statuses)
            statuses[i / 2] = status;
        else
            assert_ok(status);
        if ((unfinished = !done) && i % 2)
            break;
    }
    MPI_Allreduce(MPI_IN_PLACE, &unfinished, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return !unfinished;
}

int hops_finish(gsq_request **requests, int count, gsq_status *statuses)
{
    int hops = 0;
    for (; !have_finished(requests, count, statuses); hops++) {
        ck_assert_msg(hops < MOST_HOPS, "the requests hang");
        deliver();
    }
    ck_assert_msg(!sent && !arrived && !expected, "a transfer is left over");
    is_open = false;
    return hops;
}
