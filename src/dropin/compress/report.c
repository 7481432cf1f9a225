#include "dropin/compress/report.h"

#include "base/c_locale.h"
#include "base/json.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "base/terminal.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { MOST_LINES = 400 };

static const char *const explanations[GSQ_OUTCOMES] = {
    [GSQ_FALLBACK] = "standing in: not clear which tensor it is",
    [GSQ_PARALLEL] = "nearly parallel on all ranks, like weights",
    [GSQ_DRIFTING] = "alike on all ranks and not seen to change, like weights that drift",
    [GSQ_ONE_SIGN] = "never negative or never positive, like variances or counts",
    [GSQ_DISJOINT] = "non-zero in disjoint places, like shards",
    [GSQ_ZEROS] = "all zeros where sampled",
    [GSQ_EXTREME] = "Inf, NaN or values beyond fp32",
    [GSQ_ON_DEVICE] = "on a GPU that a rank could not open",
    [GSQ_HINTS_DIFFER] = "the ranks gave different hints",
    [GSQ_EXCLUDED] = "excluded by the options",
    [GSQ_UNIDENTIFIED] = "not clear which tensor it is",
    [GSQ_DECLINED] = "its codec is warming up, or sees no gain",
    [GSQ_NO_GAIN] = "MPI alone was as fast, or was being timed",
    [GSQ_REFUSED] = "refused by the library; see the warning",
    [GSQ_NO_MEMORY] = "a rank was out of memory",
    [GSQ_NO_THREAD] = "non-blocking without MPI_THREAD_MULTIPLE; try progress=thread",
    [GSQ_ALONE] = "the communicator has one rank",
    [GSQ_OUTSIDERS] = "an intercommunicator, or ranks of another job",
};

typedef struct {
    uint64_t calls;
    char name[GSQ_HINT_SIZE];
    size_t count;
    gsq_outcome outcome;
    const char *codec;
    double plain_bytes, sent_bytes, seconds, compressed_seconds, exact_seconds;
} report_line;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static report_line lines[MOST_LINES], overflow[GSQ_OUTCOMES];
static size_t line_count;
static uint64_t keys[MOST_LINES]; /* of the lines; apart from them, for a quick search */
static atomic_uint_fast64_t small_sums, other_calls;
static FILE *file; /* report_file, on rank 0 */

void gsq_report_small_sum(void)
{
    atomic_fetch_add_explicit(&small_sums, 1, memory_order_relaxed);
}

void gsq_report_other_call(void)
{
    atomic_fetch_add_explicit(&other_calls, 1, memory_order_relaxed);
}

static report_line *find_line(size_t count, const gsq_report_entry *entry)
{
    uint64_t key = gsq_mix(gsq_mix(entry->key + (uintptr_t)entry->codec, entry->outcome), count);
    /* A program repeats its sums, so the search starts at the last one's line. */
    static size_t last;
    for (size_t tried = 0; tried < line_count; tried++, last = last + 1 < line_count ? last + 1 : 0)
        if (keys[last] == key)
            return &lines[last];
    if (line_count == MOST_LINES) {
        report_line *shared = &overflow[entry->outcome];
        if (!shared->calls)
            *shared = (report_line){
                .name = "(all others)", .outcome = entry->outcome, .codec = entry->codec};
        if (shared->codec != entry->codec)
            shared->codec = "various";
        return shared;
    }
    keys[line_count] = key;
    report_line *added = &lines[line_count++];
    *added = (report_line){.count = count, .outcome = entry->outcome, .codec = entry->codec};
    snprintf(added->name, sizeof added->name, "%s", entry->name ? entry->name : "(unnamed)");
    return added;
}

void gsq_report_add(const gsq_sum *sum, const gsq_report_entry *entry)
{
    double bytes = (double)(sum->count * gsq_dtype_size(sum->dtype));
    double plain = bytes * 2 * (entry->ranks - 1) / entry->ranks;
    pthread_mutex_lock(&lock);
    report_line *own = find_line(sum->count, entry);
    own->calls++;
    own->plain_bytes += plain;
    own->sent_bytes += entry->codec ? (double)entry->sent_bytes : plain;
    own->seconds += entry->seconds;
    own->compressed_seconds += entry->compressed_seconds;
    own->exact_seconds += entry->exact_seconds;
    pthread_mutex_unlock(&lock);
}

/* Prints the line, and adds it to the total of the compressed ones. */
static void print_line(FILE *out, const report_line *own, report_line *total)
{
    if (!own->calls)
        return;
    const char *why = explanations[own->outcome];
    fprintf(out, "  %10zu %8" PRIu64 " %10.2f %10.2f %8.3f  ", own->count, own->calls,
            1e-6 * own->plain_bytes, 1e-6 * own->sent_bytes, own->seconds);
    gsq_print_escaped(out, own->name);
    fprintf(out, ": %s%s%s\n", own->codec ? own->codec : "exact", why ? ", " : "", why ? why : "");
    if (!own->codec)
        return;
    total->calls += own->calls;
    total->plain_bytes += own->plain_bytes;
    total->sent_bytes += own->sent_bytes;
    total->compressed_seconds += own->compressed_seconds;
    total->exact_seconds += own->exact_seconds;
}

static void print_conclusion(FILE *out, const report_line *total)
{
    bool dry_run = gsq_job.settings->report == GSQ_REPORT_ONLY;
    if (!total->calls) {
        fprintf(out, "# Nothing was compressed: %s.\n",
                line_count   ? "every large sum stayed exact, for the reason on its line"
                : small_sums ? "every sum of reals was smaller than min_size"
                             : "no MPI_Allreduce or MPI_Iallreduce summed reals");
        return;
    }
    fprintf(out, "# %s %" PRIu64 " calls, sending %.2f MB in place of %.2f MB.\n",
            dry_run ? "report=only changed no result. It would have compressed" : "Compressed",
            total->calls, 1e-6 * total->sent_bytes, 1e-6 * total->plain_bytes);
    if (dry_run)
        fprintf(
            out,
            "# Estimated gain: %.3f s in place of %.3f s for those calls, a speed-up of %.2f.\n",
            total->compressed_seconds, total->exact_seconds,
            total->exact_seconds / total->compressed_seconds);
}

static void print_table(FILE *out)
{
    report_line total = {0};
    fprintf(out, "# gradsqueeze drop-in, rank 0 of %d\n", gsq_job.ranks);
    if (line_count)
        fprintf(out, "# %10s %8s %10s %10s %8s  %s\n", "elements", "calls", "plain MB", "sent MB",
                "seconds", "tensor: codec");
    for (size_t i = 0; i < line_count; i++)
        print_line(out, &lines[i], &total);
    for (size_t i = 0; i < GSQ_OUTCOMES; i++)
        print_line(out, &overflow[i], &total);
    fprintf(out,
            "# Passed through: %" PRIuFAST64 " sums below min_size=%zu, %" PRIuFAST64
            " calls with other types or operations.\n",
            small_sums, gsq_job.min_size, other_calls);
    print_conclusion(out, &total);
    fflush(out);
}

static void print_json_line(FILE *out, const report_line *own, size_t *printed)
{
    if (!own->calls)
        return;
    bool both_ways = own->codec && gsq_job.settings->report == GSQ_REPORT_ONLY;
    fputs((*printed)++ ? ",{\"name\":" : "{\"name\":", out);
    gsq_json_string(out, own->name);
    gsq_json_text(out, "codec", own->codec ? own->codec : "none");
    gsq_json_text(out, "reason", explanations[own->outcome]);
    gsq_json_count(out, "count", own->count);
    gsq_json_count(out, "calls", own->calls);
    gsq_json_count(out, "sent_bytes", (uint64_t)own->sent_bytes);
    gsq_json_count(out, "plain_bytes", (uint64_t)own->plain_bytes);
    gsq_json_real(out, "seconds", own->seconds);
    gsq_json_real(out, "compressed_seconds", both_ways ? own->compressed_seconds : NAN);
    gsq_json_real(out, "exact_seconds", both_ways ? own->exact_seconds : NAN);
    fputc('}', out);
}

static void print_json(FILE *out)
{
    size_t printed = 0;
    gsq_json_begin(out, "gradsqueeze.drop-in", 1);
    gsq_json_count(out, "ranks", (uint64_t)gsq_job.ranks);
    fprintf(out, ",\"report_only\":%s",
            gsq_job.settings->report == GSQ_REPORT_ONLY ? "true" : "false");
    gsq_json_count(out, "small_sums", small_sums);
    gsq_json_count(out, "other_calls", other_calls);
    fputs(",\"tensors\":[", out);
    for (size_t i = 0; i < line_count; i++)
        print_json_line(out, &lines[i], &printed);
    for (size_t i = 0; i < GSQ_OUTCOMES; i++)
        print_json_line(out, &overflow[i], &printed);
    fputs("]}\n", out);
}

#define CANNOT_WRITE "cannot write the report_file '%s': %s"

gsq_status gsq_report_open_file(const char *path)
{
    if (path && !file && !(file = fopen(path, "we")))
        return GSQ_FAIL(GSQ_ERR_IO, CANNOT_WRITE, path, strerror(errno));
    return GSQ_OK;
}

static void write_file(void)
{
    print_json(file);
    bool failed = ferror(file) != 0;
    failed |= fclose(file) != 0;
    file = NULL;
    if (failed)
        gsq_warn(CANNOT_WRITE, gsq_job.settings->report_file, strerror(errno));
}

void gsq_report_finish(void)
{
    if (!gsq_report_wanted())
        return;
    gsq_number_style style = gsq_c_numbers_enter();
    if (gsq_job.settings->report != GSQ_REPORT_OFF)
        print_table(stderr);
    if (file)
        write_file();
    gsq_c_numbers_leave(style);
}
