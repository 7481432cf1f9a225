#include "observe/trace.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "observe/trace_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A rank's tracks. Perfetto sorts them by their number, and wants it unique in the whole trace. */
enum { CALLS, ENCODE, TRANSFER, DECODE, TRACKS };
static const char *const track_names[TRACKS] = {"calls", "encode", "wire", "decode"};
enum { STEPS_ID = 1 }; /* of the steps' process and track */

static int process_id(int rank)
{
    return STEPS_ID + 1 + rank * (TRACKS + 1);
}

static int track_id(int rank, int track)
{
    return process_id(rank) + 1 + track;
}

/* Microseconds from the origin. Whole numbers are the same in every locale, and no reader's
 * rounding can make neighbours overlap. A phase that did not happen on a rank ends at 0. */
typedef struct {
    int64_t begin, end;
} interval;

/* A call has one for each tensor, and then its own, in which CALLS and WAIT are set. */
enum { WAIT = ENCODE };
typedef struct {
    interval on[TRACKS];
    uint64_t sent_bytes;
} record;

typedef struct {
    interval time;
    size_t tensor;
} span;

struct gsq_trace {
    gsq_transport *transport;
    const gsq_group *group;
    FILE *file; /* on rank 0, until writing fails */
    double origin;
    gsq_buffer records, spans;
    const gsq_transaction *txns;
    size_t count;
    int rank; /* whose records rank 0 has, or waits for */
    size_t pending;
    /* The latest step, so far, by rank 0's calls. */
    uint64_t step_id, steps;
    interval step;
};

/* ---- Events ---- */

static void name_track(FILE *file, int process, int track, const char *name)
{
    fprintf(file,
            ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,"
            "\"args\":{\"name\":\"%s\"}}",
            process, track, name);
}

/* Stops inside the slice's name. */
static void begin_slice(FILE *file, int process, int track, interval time)
{
    fprintf(file,
            ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"ts\":%" PRId64 ",\"dur\":%" PRId64
            ",\"name\":\"",
            process, track, time.begin, time.end - time.begin);
}

static void write_step(gsq_trace *trace)
{
    if (!trace->steps)
        return;
    begin_slice(trace->file, STEPS_ID, STEPS_ID, trace->step);
    fprintf(trace->file, "step %" PRIu64 "\"}", trace->steps - 1);
}

/* Each write adds the unfinished step, ends the JSON and steps back, for the next to continue. */
static void end_json(gsq_trace *trace)
{
    off_t resume = ftello(trace->file);
    write_step(trace);
    fputs("\n]}\n", trace->file);
    if (fflush(trace->file) == 0 && !ferror(trace->file) &&
        fseeko(trace->file, resume, SEEK_SET) == 0)
        return;
    gsq_warn("cannot write the trace any more; the job goes on without it");
    fclose(trace->file);
    trace->file = NULL;
}

static void begin_json(gsq_trace *trace)
{
    FILE *file = trace->file;
    fprintf(file,
            "\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"tid\":%d,"
            "\"args\":{\"name\":\"job\"}}",
            STEPS_ID, STEPS_ID);
    name_track(file, STEPS_ID, STEPS_ID, "steps");
    for (int rank = 0; rank < trace->group->size; rank++) {
        fprintf(file,
                ",\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"tid\":%d,"
                "\"args\":{\"name\":\"rank %d\"}}",
                process_id(rank), track_id(rank, CALLS), rank);
        for (int track = 0; track < TRACKS; track++)
            name_track(file, process_id(rank), track_id(rank, track), track_names[track]);
    }
    end_json(trace);
}

static void write_call(gsq_trace *trace, const record *call)
{
    int process = process_id(trace->rank), track = track_id(trace->rank, CALLS);
    begin_slice(trace->file, process, track, call->on[CALLS]);
    fprintf(trace->file, "call\",\"args\":{\"tensors\":%zu,\"sent_bytes\":%" PRIu64 "}}",
            trace->count, call->sent_bytes);
    begin_slice(trace->file, process, track, call->on[WAIT]);
    fputs("wait\"}", trace->file);
}

/* Only a tensor's first slice on a track has its figures, so that they can be added up. */
static void write_tensor(gsq_trace *trace, int track, const span *whole, interval part, bool first)
{
    FILE *file = trace->file;
    const gsq_transaction *txn = &trace->txns[whole->tensor];
    const record *records = trace->records.data;
    begin_slice(file, process_id(trace->rank), track_id(trace->rank, track), part);
    fprintf(file, "%s ", track_names[track]);
    gsq_json_escape(file, txn->entry ? txn->entry->name : "(unnamed)");
    fputc('"', file);
    if (first) {
        fputs(",\"args\":{\"codec\":", file);
        gsq_json_string(file, txn->item.codec->name);
        gsq_json_count(file, "step", txn->next.step);
        gsq_json_count(file, "sent_bytes", records[whole->tensor].sent_bytes);
        gsq_json_count(file, "span_us", (uint64_t)(whole->time.end - whole->time.begin));
        fputc('}', file);
    }
    fputc('}', file);
}

/* ---- Tracks ---- */

/* By start, and then the longer first. */
static int compare_spans(const void *left, const void *right)
{
    const interval *a = &((const span *)left)->time, *b = &((const span *)right)->time;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end < b->end) - (a->end > b->end);
}

static size_t sort_spans(gsq_trace *trace, int track)
{
    const record *records = trace->records.data;
    span *spans = trace->spans.data;
    size_t n = 0;
    for (size_t i = 0; i < trace->count; i++)
        if (records[i].on[track].end)
            spans[n++] = (span){records[i].on[track], i};
    qsort(spans, n, sizeof *spans, compare_spans);
    return n;
}

/* The spans of a pipeline overlap, which slices on one track may not. So a track shows, of those
 * under way, the one that began last. The interrupted ones form a stack at the array's start. */
static void write_track(gsq_trace *trace, int track)
{
    size_t n = sort_spans(trace, track), depth = 0;
    span *spans = trace->spans.data;
    for (size_t i = 0; i < n; i++) {
        int64_t now = spans[i].time.begin, next = i + 1 < n ? spans[i + 1].time.begin : INT64_MAX;
        spans[depth++] = spans[i];
        for (bool first = true; depth && (first || now < next); first = false) {
            const span *top = &spans[depth - 1];
            int64_t end = top->time.end < next ? top->time.end : next;
            if (first || end > now) {
                write_tensor(trace, track, top, (interval){now, end}, first);
                now = end;
            }
            depth -= top->time.end <= now;
        }
    }
}

static void write_records(gsq_trace *trace)
{
    if (!trace->file)
        return;
    write_call(trace, (const record *)trace->records.data + trace->count);
    for (int track = ENCODE; track < TRACKS; track++)
        write_track(trace, track);
    end_json(trace);
}

/* ---- Recording ---- */

gsq_status gsq_trace_open(const char *path, gsq_transport *transport, const gsq_group *group,
                          gsq_trace **trace)
{
    if (!(*trace = gsq_calloc(1, sizeof **trace)))
        return GSQ_ERR_MEMORY;
    (*trace)->transport = transport;
    (*trace)->group = group;
    if (group->rank != 0)
        return GSQ_OK;
    GSQ_TRY(gsq_trace_file_open(path, &(*trace)->file));
    begin_json(*trace);
    if (!(*trace)->file)
        return GSQ_FAIL(GSQ_ERR_IO, "cannot write the trace file '%s'", path);
    return GSQ_OK;
}

void gsq_trace_close(gsq_trace *trace)
{
    if (!trace)
        return;
    if (trace->file)
        fclose(trace->file);
    gsq_buffer_free(&trace->records);
    gsq_buffer_free(&trace->spans);
    free(trace);
}

void gsq_trace_set_origin(gsq_trace *trace)
{
    trace->origin = gsq_now();
}

gsq_status gsq_trace_reserve(gsq_trace *trace, size_t tensors)
{
    GSQ_TRY(gsq_buffer_reserve(&trace->records, tensors + 1, sizeof(record)));
    return gsq_buffer_reserve(&trace->spans, tensors + 1, sizeof(span));
}

static interval interval_of(const gsq_trace *trace, double begin, double end)
{
    if (begin == 0)
        return (interval){0, 0};
    return (interval){(int64_t)((begin - trace->origin) * 1e6),
                      (int64_t)((fmax(begin, end) - trace->origin) * 1e6)};
}

static record record_of(const gsq_trace *trace, const gsq_item_outcome *outcome)
{
    const gsq_span *encoding = &outcome->spans[GSQ_ENCODING];
    const gsq_span *decoding = &outcome->spans[GSQ_DECODING];
    return (record){.on[ENCODE] = interval_of(trace, encoding->first, encoding->last),
                    .on[TRANSFER] =
                        interval_of(trace, encoding->first, fmax(encoding->last, decoding->last)),
                    .on[DECODE] = interval_of(trace, decoding->first, decoding->last),
                    .sent_bytes = outcome->sent_bytes};
}

/* A step runs from the end of the one before to the end of its last call. */
static void extend_step(gsq_trace *trace, uint64_t step_id, interval call)
{
    if (step_id != trace->step_id) {
        write_step(trace);
        trace->step.begin = trace->steps++ ? trace->step.end : call.begin;
        trace->step_id = step_id;
    }
    trace->step.end = call.end;
}

void gsq_trace_start(gsq_trace *trace, const gsq_transaction *txns, size_t n, uint64_t step_id,
                     double started, double negotiated)
{
    record *records = trace->records.data, *call = &records[n];
    *call = (record){.on[CALLS] = interval_of(trace, started, gsq_now()),
                     .on[WAIT] = interval_of(trace, started, negotiated)};
    for (size_t i = 0; i < n; i++) {
        records[i] = record_of(trace, &txns[i].item.outcome);
        call->sent_bytes += records[i].sent_bytes;
    }
    trace->txns = txns;
    trace->count = n;
    trace->rank = 0;
    if (trace->file)
        extend_step(trace, step_id, call->on[CALLS]);
    if (trace->group->rank != 0)
        gsq_transport_send(trace->transport, trace->group, 0, GSQ_TAG_TRACE, records,
                           (n + 1) * sizeof(record), &trace->pending);
}

gsq_step gsq_trace_advance(gsq_trace *trace)
{
    if (trace->pending)
        return GSQ_WAITING;
    if (trace->group->rank != 0)
        return GSQ_FINISHED;
    write_records(trace);
    if (++trace->rank == trace->group->size)
        return GSQ_FINISHED;
    gsq_transport_receive(trace->transport, trace->group, trace->rank, GSQ_TAG_TRACE,
                          trace->records.data, (trace->count + 1) * sizeof(record),
                          &trace->pending);
    return GSQ_WORKED;
}
