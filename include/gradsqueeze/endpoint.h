/* Contexts without MPI, whose messages the program carries itself.
 *
 * Each rank has an endpoint. For every peer the program runs two loops, usually in threads: one
 * takes frames from the endpoint and sends them, and the other receives the peer's frames and
 * delivers them. Frames between two ranks must arrive whole and in order. Any thread may call these
 * functions. They are in libgradsqueeze-core too; to include gradsqueeze.h where there is no MPI,
 * define GSQ_WITHOUT_MPI.
 */
#ifndef GRADSQUEEZE_ENDPOINT_H
#define GRADSQUEEZE_ENDPOINT_H

#include <gradsqueeze/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GSQ_MIN_FRAME 64 /* the least room for a frame, in bytes */

typedef struct gsq_endpoint gsq_endpoint;
struct gsq_context;

GSQ_API gsq_status gsq_endpoint_create(int rank, int size, gsq_endpoint **endpoint);

/* Before gsq_create_on. The context's `timeout`, unless its options give one; 0 is none. */
GSQ_API gsq_status gsq_endpoint_set_timeout(gsq_endpoint *endpoint, double seconds);

/* Collective, as gsq_create, once the loops run. An endpoint serves one context, and closes when
 * that is destroyed or cannot be created. A lost peer gives GSQ_ERR_MPI. */
GSQ_API gsq_status gsq_create_on(gsq_endpoint *endpoint, const char *options,
                                 struct gsq_context **ctx);

/* Sleeps until there is a frame for `peer`, and writes it. Calling again says that it has been
 * sent. *size is 0 once the connection has ended, and the loop is then over. */
GSQ_API gsq_status gsq_endpoint_take(gsq_endpoint *endpoint, int peer, void *frame, size_t capacity,
                                     size_t *size);

/* Takes in a frame from `peer`. A frame holds its own length, so `size` may be that of a larger
 * buffer. Sets *last if the peer will send no more. */
GSQ_API gsq_status gsq_endpoint_deliver(gsq_endpoint *endpoint, int peer, const void *frame,
                                        size_t size, int *last);

/* Says that the connection to `peer` has broken. The context's error will quote `reason`. */
GSQ_API gsq_status gsq_endpoint_lose(gsq_endpoint *endpoint, int peer, const char *reason);

/* Closes the endpoint at once, or if a call still waits after `seconds`. The context's calls then
 * fail, and so do those of its peers. Each peer gets a last frame, and answers with its own. */
GSQ_API gsq_status gsq_endpoint_close(gsq_endpoint *endpoint, double seconds);

/* Once its context is destroyed and the loops are over. Sets *endpoint to NULL. */
GSQ_API void gsq_endpoint_destroy(gsq_endpoint **endpoint);

#ifdef __cplusplus
}
#endif

#endif
