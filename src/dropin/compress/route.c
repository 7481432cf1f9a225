#include "dropin/compress/route.h"

gsq_open_sums gsq_open_sums_before(const gsq_communicator *comm, const gsq_sum *next)
{
    const gsq_sum_record *kind = gsq_records_peek(&comm->records, gsq_kind_key(next));
    return (gsq_open_sums){.next = next, .checks = kind ? kind->checks : (gsq_check_schedule){0}};
}

void gsq_open_sums_add(gsq_open_sums *open, const gsq_sum *sum, gsq_route route)
{
    open->sums++;
    if (route == GSQ_PASSED || gsq_kind_key(sum) != gsq_kind_key(open->next))
        return;
    if (route == GSQ_UNCHECKED && !open->unknown)
        gsq_check_schedule_note(&open->checks, true);
    else
        open->unknown++;
}

/* An open sum may push the kind's record out, which would start its schedule afresh. */
static gsq_route by_schedule(const gsq_communicator *comm, const gsq_open_sums *open)
{
    bool may_be_dropped =
        open->sums && comm->records.count + GSQ_RECORDS_PER_SUM * open->sums > GSQ_MOST_RECORDS;
    if (may_be_dropped)
        return GSQ_UNROUTED;
    if (open->unknown)
        return open->unknown < gsq_checks_assured(&open->checks) ? GSQ_CHECKED : GSQ_UNROUTED;
    return gsq_check_is_due(&open->checks) ? GSQ_CHECKED : GSQ_UNCHECKED;
}

static gsq_way take_way(gsq_communicator *comm, const gsq_sum *sum)
{
    if (!gsq_job.has_trials)
        return GSQ_BY_LIBRARY;
    return gsq_trial_next(&comm->trial, comm->seeks_cycles ? gsq_cycles_step(comm->cycles) : 0,
                          sum->posted);
}

gsq_route gsq_route_take_next(gsq_communicator *comm, const gsq_sum *sum)
{
    gsq_way way = take_way(comm, sum);
    if (way != GSQ_BY_LIBRARY)
        return way == GSQ_BY_MPI ? GSQ_PASSED : GSQ_CHECKED_WITH_VOTE;
    const gsq_sum_record *kind = gsq_records_peek(&comm->records, gsq_kind_key(sum));
    return !kind || gsq_check_is_due(&kind->checks) ? GSQ_CHECKED : GSQ_UNCHECKED;
}

gsq_route gsq_route_take(gsq_communicator *comm, const gsq_open_sums *open)
{
    gsq_way way = gsq_job.has_trials ? gsq_trial_peek(&comm->trial) : GSQ_BY_LIBRARY;
    if (way == GSQ_WAY_UNKNOWN && open->sums)
        return GSQ_UNROUTED;
    if (way != GSQ_BY_LIBRARY)
        return gsq_route_take_next(comm, open->next);
    gsq_route route = by_schedule(comm, open);
    if (route != GSQ_UNROUTED)
        take_way(comm, open->next);
    return route;
}
