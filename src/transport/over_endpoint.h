/* The back end for programs that carry the messages themselves. */
#ifndef GSQ_TRANSPORT_OVER_ENDPOINT_H
#define GSQ_TRANSPORT_OVER_ENDPOINT_H

#include "transport/endpoint.h"

/* All of the endpoint's ranks. Freeing the group closes the endpoint. */
gsq_status gsq_group_of_endpoint(gsq_endpoint *endpoint, gsq_group *group);

#endif
