#include "report.h"

#include "base/terminal.h"
#include "element.h"
#include "gpu.h"
#include "job.h"

#include <math.h>

static void begin(const settings *s, double link_speed)
{
    printf("# gradsqueeze %s: %d ranks on %d host%s, %s, %s data, median of %zu rounds\n",
           gsq_version(), job.ranks, job.hosts, job.hosts == 1 ? "" : "s", gsq_dtype_name(s->dtype),
           s->data == DATA_HEAVY ? "heavy-tailed" : "normal", s->repeats);
    if (s->gpu)
        printf("# tensors on the GPU (%s); the plain sums copy to pinned host memory and back\n"
               "# memory is the host's only, and limit the link's only\n",
               gpu_name());
    if (!isnan(link_speed))
        printf("# link: %.3g Gbit/s, %s\n", link_speed * 8e-9,
               s->link_speed > 0 ? "as given" : "measured");
    printf("# spread: slowest round minus fastest   speed-up: over the faster plain sum\n"
           "# algbw: uncompressed bytes / time      busbw: algbw x 2 (ranks - 1) / ranks\n"
           "# sent: by the busiest %s             error: relative L2 of one step, the largest\n"
           "# memory: peak beyond the buffers       limit: link or memory time, the longer, / "
           "time\n",
           job.hosts > 1 ? "host" : "rank");
}

static void cell(double value, int decimals, const char *suffix)
{
    char text[32] = "-";
    if (isfinite(value))
        snprintf(text, sizeof text, "%.*f%s", decimals, value, suffix);
    printf(" %8s", text);
}

static void print_row(const settings *s, const workload *w, const result *r, double time_unit)
{
    double bandwidth = (double)w->bytes / r->seconds / 1e9;
    cell(r->seconds / time_unit, 2, "");
    cell(100 * (r->slowest - r->fastest) / r->seconds, 0, "%");
    cell(r->speedup, 2, "x");
    cell(bandwidth, 2, "");
    cell(bandwidth * 2 * (job.ranks - 1) / job.ranks, 2, "");
    cell(r->sent_bytes / 1e6, 3, "");
    cell(r->ratio, 1, "x");
    if (isnan(r->error))
        cell(NAN, 0, "");
    else
        printf(" %8.2g", r->error);
    cell(r->peak_bytes / 1e6, 1, "");
    cell(100 * r->limit_seconds / r->seconds, 0, "%");
    if (s->overlap)
        cell(100 * r->hidden, 0, "%");
    printf(" %6s  ", r->failure ? "FAILED" : "ok");
    gsq_print_escaped(stdout, r->name);
    putchar('\n');
    if (r->staged)
        printf("#   %zu of %zu tensors were staged through host memory: %s\n", r->staged, w->n,
               r->staged_because);
}

static void print_workload(const settings *s, const workload *w, const comparison *outcome,
                           size_t index)
{
    (void)index;
    bool brief = outcome->results[0].seconds < 1e-3;
    printf("\n# %s: %zu tensor%s, %zu elements, %zu bytes; memcpy reads and writes %.1f GB/s\n",
           w->title, w->n, w->n == 1 ? "" : "s", w->count, w->bytes, outcome->memcpy_speed / 1e9);
    printf("#    time   spread speed-up    algbw    busbw     sent    ratio    error   memory"
           "    limit%s  check  options\n",
           s->overlap ? "   hidden" : "");
    printf("#%8s %26s %8s %8s %26s\n", brief ? "us" : "ms", "GB/s", "GB/s", "MB", "MB");
    for (size_t i = 0; i < outcome->count; i++)
        print_row(s, w, &outcome->results[i], brief ? 1e-6 : 1e-3);
}

const report_format report_table = {begin, print_workload, NULL};
