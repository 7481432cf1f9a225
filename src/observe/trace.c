#include "observe/trace.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "observe/trace_file.h"

#include <inttypes.h>
#include <math.h>

enum { WAIT, ENCODE, TRANSFER, DECODE, PHASES };
static const char *const phase_names[PHASES] = {"wait", "encode", "wire", "decode"};

/* Nanoseconds from the origin, as integers, so that no locale can touch them. */
typedef struct {
    int64_t begin[PHASES], end[PHASES];
    uint64_t sent_bytes;
} record;

struct gsq_trace {
    gsq_transport *transport;
    const gsq_group *group;
    FILE *file; /* on rank 0, until writing fails */
    double origin;
    gsq_buffer records;
    const gsq_transaction *txns;
    size_t count;
    int rank; /* whose records rank 0 has, or waits for */
    size_t pending;
    uint64_t events;
};

/* Each write ends the JSON and steps back, for the next one to continue it. */
static void end_json(gsq_trace *trace)
{
    static const char ending[] = "\n]}\n";
    fputs(ending, trace->file);
    if (fflush(trace->file) == 0 && !ferror(trace->file) &&
        fseek(trace->file, -(long)strlen(ending), SEEK_CUR) == 0)
        return;
    gsq_warn("cannot write the trace any more; the job goes on without it");
    fclose(trace->file);
    trace->file = NULL;
}

static void begin_json(gsq_trace *trace)
{
    fputs("\"traceEvents\":[", trace->file);
    for (int rank = 0; rank < trace->group->size; rank++)
        fprintf(trace->file,
                "%s\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"tid\":%d,"
                "\"args\":{\"name\":\"rank %d\"}}",
                rank ? "," : "", rank + 1, rank + 1, rank);
    end_json(trace);
}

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
    free(trace);
}

void gsq_trace_set_origin(gsq_trace *trace)
{
    trace->origin = gsq_now();
}

gsq_status gsq_trace_reserve(gsq_trace *trace, size_t tensors)
{
    return gsq_buffer_reserve(&trace->records, tensors, sizeof(record));
}

/* A phase that did not happen on this rank has a time of 0, and stays empty. */
static void set_phase(const gsq_trace *trace, record *r, int phase, double begin, double end)
{
    if (begin == 0 || end <= begin)
        return;
    r->begin[phase] = (int64_t)((begin - trace->origin) * 1e9);
    r->end[phase] = (int64_t)((end - trace->origin) * 1e9);
}

void gsq_trace_start(gsq_trace *trace, const gsq_transaction *txns, size_t n, double started,
                     double negotiated)
{
    record *records = trace->records.data;
    for (size_t i = 0; i < n; i++) {
        const gsq_span *encoding = &txns[i].item.outcome.spans[GSQ_ENCODING];
        const gsq_span *decoding = &txns[i].item.outcome.spans[GSQ_DECODING];
        records[i] = (record){.sent_bytes = txns[i].item.outcome.sent_bytes};
        double begun = encoding->first   ? encoding->first
                       : decoding->first ? decoding->first
                                         : negotiated;
        set_phase(trace, &records[i], WAIT, started, begun);
        set_phase(trace, &records[i], ENCODE, encoding->first, encoding->last);
        set_phase(trace, &records[i], TRANSFER, encoding->first,
                  fmax(encoding->last, decoding->last));
        set_phase(trace, &records[i], DECODE, decoding->first, decoding->last);
    }
    trace->txns = txns;
    trace->count = n;
    trace->rank = 0;
    if (trace->group->rank != 0)
        gsq_transport_send(trace->transport, trace->group, 0, GSQ_TAG_TRACE, records,
                           n * sizeof(record), &trace->pending);
}

/* Asynchronous events, because the phases of a pipeline overlap without nesting. */
static void write_event(gsq_trace *trace, const gsq_transaction *txn, const record *r, int phase,
                        bool begins)
{
    FILE *file = trace->file;
    int64_t time = begins ? r->begin[phase] : r->end[phase];
    fprintf(file, ",\n{\"ph\":\"%c\",\"cat\":\"%s\",\"name\":\"%s ", begins ? 'b' : 'e',
            phase_names[phase], phase_names[phase]);
    gsq_json_escape(file, txn->entry ? txn->entry->name : "(unnamed)");
    fprintf(file,
            "\",\"id2\":{\"local\":\"0x%" PRIx64 "\"},\"pid\":%d,\"tid\":%d,\"ts\":%" PRId64
            ".%03d",
            trace->events, trace->rank + 1, trace->rank + 1, time / 1000, (int)(time % 1000));
    if (begins) {
        fputs(",\"args\":{\"codec\":\"", file);
        gsq_json_escape(file, txn->item.codec->name);
        fprintf(file, "\",\"step\":%" PRIu64 ",\"sent_bytes\":%" PRIu64 "}", txn->next.step,
                r->sent_bytes);
    }
    fputc('}', file);
}

static void write_records(gsq_trace *trace)
{
    const record *records = trace->records.data;
    for (size_t i = 0; trace->file && i < trace->count; i++) {
        for (int phase = 0; phase < PHASES; phase++) {
            if (records[i].end[phase] == 0)
                continue;
            trace->events++;
            write_event(trace, &trace->txns[i], &records[i], phase, true);
            write_event(trace, &trace->txns[i], &records[i], phase, false);
        }
    }
    if (trace->file)
        end_json(trace);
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
                          trace->records.data, trace->count * sizeof(record), &trace->pending);
    return GSQ_WORKED;
}
