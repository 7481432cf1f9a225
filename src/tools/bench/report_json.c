/* One object, described in docs/performance.md. What was not measured is null. */
#include "report.h"

#include "base/json.h"
#include "element.h"
#include "gpu.h"
#include "job.h"

#include <math.h>

enum { FORMAT_VERSION = 1 };

static void print_string(const char *text)
{
    putchar('"');
    gsq_json_escape(stdout, text);
    putchar('"');
}

/* Both follow an earlier member. */
static void text_member(const char *key, const char *text)
{
    printf(", \"%s\": ", key);
    if (text)
        print_string(text);
    else
        fputs("null", stdout);
}

static void number_member(const char *key, double value)
{
    if (isfinite(value))
        printf(", \"%s\": %.15g", key, value);
    else
        text_member(key, NULL);
}

static void begin(const settings *s, double link_speed)
{
    printf("{\"format\": %d", FORMAT_VERSION);
    text_member("version", gsq_version());
    number_member("ranks", job.ranks);
    number_member("hosts", job.hosts);
    text_member("dtype", gsq_dtype_name(s->dtype));
    text_member("data", s->data == DATA_HEAVY ? "heavy" : "normal");
    text_member("gpu", s->gpu ? gpu_name() : NULL);
    number_member("repeats", (double)s->repeats);
    number_member("link_bytes_per_second", link_speed);
    fputs(", \"workloads\": [", stdout);
}

static void print_result(const result *r)
{
    fputs("\n  {\"name\": ", stdout);
    print_string(r->name);
    printf(", \"baseline\": %s", r->method == METHOD_GSQ ? "false" : "true");
    number_member("seconds", r->seconds);
    number_member("fastest_seconds", r->fastest);
    number_member("slowest_seconds", r->slowest);
    number_member("speedup", r->speedup);
    number_member("mpi_speedup", r->mpi_speedup);
    number_member("sent_bytes", r->sent_bytes);
    number_member("ratio", r->ratio);
    number_member("error", r->error);
    number_member("state_bytes", r->state_bytes);
    number_member("peak_bytes", r->peak_bytes);
    number_member("share_of_limit", r->limit_seconds / r->seconds);
    number_member("share_hidden", r->hidden);
    number_member("staged_tensors", (double)r->staged);
    text_member("failure", r->failure);
    putchar('}');
}

static void print_workload(const settings *s, const workload *w, const comparison *outcome,
                           size_t index)
{
    (void)s;
    printf("%s\n {\"name\": ", index ? "," : "");
    print_string(w->title);
    number_member("tensors", (double)w->n);
    number_member("elements", (double)w->count);
    number_member("bytes", (double)w->bytes);
    number_member("memcpy_bytes_per_second", outcome->memcpy_speed);
    number_member("in_place_bytes_per_second", outcome->in_place_speed);
    fputs(", \"results\": [", stdout);
    for (size_t i = 0; i < outcome->count; i++) {
        if (i > 0)
            putchar(',');
        print_result(&outcome->results[i]);
    }
    fputs("]}", stdout);
}

static void end(void)
{
    puts("]}");
}

const report_format report_json = {begin, print_workload, end};
