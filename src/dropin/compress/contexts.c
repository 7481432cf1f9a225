#include "dropin/compress/contexts.h"

#include "core/context.h"
#include "dropin/job.h"
#include "transport/mpi_status.h"

#include <stdlib.h>
#include <utlist.h>

typedef struct listed_context {
    gsq_context *ctx;
    int64_t id;
    bool retired;
    struct listed_context *next;
} listed_context;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static listed_context *contexts;
static atomic_int context_count;

static void list(listed_context *entry)
{
    pthread_mutex_lock(&lock);
    LL_PREPEND(contexts, entry);
    pthread_mutex_unlock(&lock);
}

/* Takes out the retired context with the least id above `after`, so that no other thread can vote
 * on it meanwhile. */
static listed_context *take_retired(int64_t after)
{
    listed_context *least = NULL;
    pthread_mutex_lock(&lock);
    for (listed_context *entry = contexts; entry; entry = entry->next)
        if (entry->retired && entry->id > after && (!least || entry->id < least->id))
            least = entry;
    if (least)
        LL_DELETE(contexts, least);
    pthread_mutex_unlock(&lock);
    return least;
}

static void destroy(listed_context *entry)
{
    gsq_destroy(&entry->ctx);
    free(entry);
    context_count--;
}

static gsq_status combine(MPI_Comm comm, int64_t *value, MPI_Op op)
{
    return gsq_mpi_check(PMPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INT64_T, op, comm),
                         "MPI_Allreduce");
}

/* Those that all their ranks have retired, if those are in `comm`. */
static gsq_status destroy_retired(MPI_Comm comm)
{
    gsq_status status = GSQ_OK;
    for (int64_t id = 0; status == GSQ_OK && id != INT64_MAX;) {
        listed_context *own = take_retired(id);
        id = own ? own->id : INT64_MAX;
        status = combine(comm, &id, MPI_MIN);
        bool is_own = own && own->id == id;
        int64_t holders = is_own;
        if (status == GSQ_OK && id != INT64_MAX)
            status = combine(comm, &holders, MPI_SUM);
        if (status == GSQ_OK && is_own && holders == own->ctx->world.size)
            destroy(own);
        else if (own)
            list(own);
    }
    return status;
}

/* Each context holds communicators, of which MPI has only so many for the program. */
static gsq_status check_room(MPI_Comm comm, bool has_memory)
{
    int64_t most = has_memory ? context_count : INT64_MAX;
    GSQ_TRY(combine(comm, &most, MPI_MAX));
    if (most == INT64_MAX)
        return GSQ_FAIL(GSQ_ERR_MEMORY, "a rank is out of memory");
    if (most >= GSQ_MOST_CONTEXTS)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "a rank already compresses on %d communicators",
                        GSQ_MOST_CONTEXTS);
    return GSQ_OK;
}

gsq_status gsq_contexts_open(MPI_Comm comm, int64_t id, gsq_context **ctx)
{
    GSQ_TRY(destroy_retired(comm));
    listed_context *entry = malloc(sizeof *entry);
    gsq_status status = check_room(comm, entry != NULL);
    if (status == GSQ_OK)
        status = gsq_create(comm, gsq_job.options_text, ctx);
    if (status != GSQ_OK || !entry) {
        free(entry);
        return status;
    }
    (*ctx)->store.serves_dropin = true;
    (*ctx)->progress.wants_thread = false; /* the thread that takes the sums makes the progress */
    *entry = (listed_context){.ctx = *ctx, .id = id};
    context_count++;
    list(entry);
    return GSQ_OK;
}

/* The state is kept only where the summary has yet to describe it. */
static void release_memory(gsq_context *ctx)
{
    if (ctx->progress.buffers_in_use)
        return;
    gsq_routes_free(&ctx->routes);
    if (ctx->world.rank != 0 || !gsq_job.settings->summary)
        gsq_store_forget(&ctx->store, NULL);
}

void gsq_contexts_retire(gsq_context *ctx)
{
    release_memory(ctx);
    pthread_mutex_lock(&lock);
    for (listed_context *entry = contexts; entry; entry = entry->next)
        entry->retired |= entry->ctx == ctx;
    pthread_mutex_unlock(&lock);
}

/* In the order of their ids, so that no ranks can wait for each other in a ring. */
void gsq_contexts_finish(void)
{
    for (listed_context *entry; (entry = take_retired(0));)
        destroy(entry);
}
