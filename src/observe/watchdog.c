#include "observe/watchdog.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double usual_poll_interval = 0.005, longest_ping_wait = 2;

gsq_status gsq_watchdog_init(gsq_watchdog *watchdog, const gsq_group *group, double stall,
                             double timeout)
{
    *watchdog = (gsq_watchdog){
        .group = group, .stall = stall, .timeout = timeout, .poll_interval = usual_poll_interval};
    watchdog->answered = gsq_calloc((size_t)group->size, sizeof(bool));
    return watchdog->answered ? GSQ_OK : GSQ_ERR_MEMORY;
}

static void signal_rank(gsq_watchdog *watchdog, int rank, int tag)
{
    watchdog->balance += watchdog->group->backend->signal(watchdog->group, rank, tag);
}

/* The sender of a waiting signal, or -1. */
static int take_signal(gsq_watchdog *watchdog, int tag)
{
    int rank = watchdog->group->backend->take_signal(watchdog->group, tag);
    watchdog->balance -= rank >= 0;
    return rank;
}

/* MPI reuses what identifies a communicator, so a signal left over could reach the next one. */
bool gsq_watchdog_drain(gsq_watchdog *watchdog)
{
    int64_t under_way;
    do {
        while (take_signal(watchdog, GSQ_TAG_PING) >= 0 || take_signal(watchdog, GSQ_TAG_PONG) >= 0)
            continue;
        under_way = watchdog->balance;
        if (watchdog->group->backend->fold(watchdog->group, GSQ_FOLD_SUM, &under_way, 1) != GSQ_OK)
            return false;
    } while (under_way > 0);
    return true;
}

void gsq_watchdog_free(gsq_watchdog *watchdog)
{
    free(watchdog->answered);
    watchdog->answered = NULL;
}

static void receive_signals(gsq_watchdog *watchdog, double now)
{
    watchdog->polled = now;
    for (int rank; (rank = take_signal(watchdog, GSQ_TAG_PING)) >= 0;) {
        watchdog->answered[rank] = true;
        watchdog->lower_rank_pinged |= rank < watchdog->group->rank;
        signal_rank(watchdog, rank, GSQ_TAG_PONG);
    }
    for (int rank; (rank = take_signal(watchdog, GSQ_TAG_PONG)) >= 0;)
        watchdog->answered[rank] = true;
}

static void ping_all(gsq_watchdog *watchdog, double now)
{
    watchdog->pinged = now;
    for (int rank = 0; rank < watchdog->group->size; rank++) {
        watchdog->answered[rank] = rank == watchdog->group->rank;
        if (rank != watchdog->group->rank)
            signal_rank(watchdog, rank, GSQ_TAG_PING);
    }
}

static bool is_lowest_waiting(const gsq_watchdog *watchdog)
{
    return !memchr(watchdog->answered, true, (size_t)watchdog->group->rank);
}

gsq_watchdog_event gsq_watchdog_idle(gsq_watchdog *watchdog, double now)
{
    if (watchdog->since == 0) {
        watchdog->since = watchdog->polled = now;
        watchdog->pinged = 0;
        watchdog->warnings = 0;
        watchdog->lower_rank_pinged = false;
    }
    if (now - watchdog->polled < watchdog->poll_interval)
        return GSQ_WATCHDOG_QUIET;
    receive_signals(watchdog, now);

    double warning = watchdog->stall ? watchdog->stall * (watchdog->warnings + 1) : INFINITY;
    double deadline = fmin(warning, watchdog->timeout ? watchdog->timeout : INFINITY);
    double ping_wait = fmin(deadline / (watchdog->warnings + 1) / 2, longest_ping_wait);
    bool is_warning = deadline != watchdog->timeout;
    double head_start = is_warning ? log2(1 + watchdog->group->rank) * ping_wait / 16 : 0;
    if (watchdog->pinged == 0 && now - watchdog->since >= deadline - ping_wait + head_start) {
        if (is_warning && watchdog->lower_rank_pinged)
            watchdog->warnings++;
        else
            ping_all(watchdog, now);
        watchdog->lower_rank_pinged = false;
    }
    if (watchdog->pinged == 0 || now - watchdog->pinged < ping_wait)
        return GSQ_WATCHDOG_QUIET;

    watchdog->pinged = 0;
    if (watchdog->timeout && now - watchdog->since >= watchdog->timeout)
        return GSQ_WATCHDOG_TIMED_OUT;
    watchdog->warnings = (unsigned)((now - watchdog->since) / watchdog->stall);
    return is_lowest_waiting(watchdog) ? GSQ_WATCHDOG_STALLED : GSQ_WATCHDOG_QUIET;
}

/* Writes runs such as "2, 5-7", and returns how many ranks there are. */
static int list_missing(const gsq_watchdog *watchdog, char *list, size_t size)
{
    enum { LONGEST_RUN = 32 };
    int missing = 0, ranks = watchdog->group->size;
    size_t used = 0;
    for (int first = 0, end; first < ranks; first = end + 1) {
        for (end = first; end < ranks && !watchdog->answered[end];)
            end++;
        if (end > first && used + LONGEST_RUN < size) {
            used += (size_t)snprintf(list + used, size - used, "%s%d", used ? ", " : "", first);
            if (end - first > 1)
                used += (size_t)snprintf(list + used, size - used, "-%d", end - 1);
        } else if (end > first) {
            snprintf(list + used, size - used, ", ...");
        }
        missing += end - first;
    }
    return missing;
}

void gsq_watchdog_describe(const gsq_watchdog *watchdog, char *text, size_t size)
{
    char list[256] = "";
    int missing = list_missing(watchdog, list, sizeof list);
    if (missing == 0)
        snprintf(text, size, "all ranks have arrived, so the network is slow or stuck");
    else
        snprintf(text, size, missing == 1 ? "rank %s has not arrived" : "ranks %s have not arrived",
                 list);
}
