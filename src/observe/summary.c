#include "observe/summary.h"

#include "base/json.h"
#include "base/names.h"
#include "base/numbers.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <math.h>

/* A figure that was not measured is a dash. */
static void print_figure(FILE *out, double value)
{
    if (isfinite(value))
        fprintf(out, " %10.4g", value);
    else
        fprintf(out, " %10s", "-");
}

static void print_staging(const gsq_store *store, FILE *out)
{
    size_t on_gpu = 0, staged = 0;
    for (const gsq_entry *entry = store->table.head; gsq_stats_has_entry(entry);
         entry = entry->hh.next) {
        on_gpu += entry->in_gpu_memory;
        staged += entry->staged_because != NULL;
    }
    if (on_gpu)
        fprintf(out, "# tensors in GPU memory: %zu encoded there, %zu staged through the host\n",
                on_gpu - staged, staged);
    for (const gsq_entry *entry = store->table.head; gsq_stats_has_entry(entry);
         entry = entry->hh.next) {
        if (!entry->staged_because)
            continue;
        fprintf(out, "# staged (%s): ", entry->staged_because);
        gsq_json_escape(out, entry->name);
        fputc('\n', out);
    }
}

void gsq_summary_print(FILE *out, const gsq_stats *totals, const gsq_store *store,
                       const gsq_group *world)
{
    gsq_stats total = gsq_stats_complete(totals, store);
    fprintf(out,
            "# gradsqueeze, rank %d of %d: %" PRIu64 " calls in %.3f s, %.2f MB sent where a plain "
            "allreduce sends %.2f MB\n# %-8s %12s %8s %10s %10s %10s %10s  %s\n",
            world->rank, world->size, total.calls, total.seconds, 1e-6 * (double)total.sent_bytes,
            1e-6 * (double)total.plain_bytes, "codec", "elements", "calls", "ratio", "error",
            "residual", "ms/call", "tensor");
    for (const gsq_entry *entry = store->table.head; gsq_stats_has_entry(entry);
         entry = entry->hh.next) {
        gsq_tensor_stats s = gsq_stats_of_entry(store, entry);
        fprintf(out, "  %-8s %12" PRIu64 " %8" PRIu64, s.codec, s.count, s.calls);
        print_figure(out, s.sent_bytes ? (double)s.plain_bytes / (double)s.sent_bytes : NAN);
        print_figure(out, s.error);
        print_figure(out, s.residual_norm);
        print_figure(out, s.calls ? 1e3 * s.seconds / (double)s.calls : NAN);
        fputs("  ", out);
        gsq_json_escape(out, entry->name);
        fputc('\n', out);
    }
    print_staging(store, out);
}

void gsq_summary_print_waiting(FILE *out, const gsq_stats *totals)
{
    fprintf(out,
            "# gradsqueeze, report=only: %" PRIu64 " exact calls took %.3f s on rank 0. It waited "
            "%.3f s for other ranks, and moved data for %.3f s, which compression can shorten.\n",
            totals->calls, totals->seconds, totals->wait_seconds,
            totals->seconds - totals->wait_seconds);
}

/* The grammar has no escape that hides a control character, so a class takes its place. */
static void print_glob(FILE *out, const char *glob)
{
    for (const unsigned char *c = (const unsigned char *)glob; *c;) {
        size_t escaped = *c == '\\', control = gsq_control_length(c + escaped);
        for (size_t i = 0; i < control; i++)
            fputs("[![:print:]]", out);
        if (!control)
            fwrite(c, 1, escaped + 1, out);
        c += escaped + gsq_max(control, 1);
    }
}

/* A later rule wins, so the choices follow the options that they were made under. They go before
 * the closing comment. */
gsq_status gsq_summary_print_choices(FILE *out, gsq_store *store)
{
    const char *text = gsq_options_text(store->options);
    size_t rules = gsq_options_rules_length(store->options);
    fwrite(text, 1, rules, out);
    for (gsq_entry *entry = store->table.head; gsq_stats_has_entry(entry); entry = entry->hh.next) {
        gsq_store_refresh(store, entry);
        if (entry->settings.policy == GSQ_POLICY_FIXED ||
            entry->shape.count < entry->settings.min_size)
            continue;
        char *glob = gsq_glob_escape(entry->name);
        if (!glob)
            return GSQ_ERR_MEMORY;
        fputs("; ", out);
        print_glob(out, glob);
        fprintf(out, ": codec=%s", entry->last_codec->name);
        free(glob);
    }
    fprintf(out, "%s\n", text + rules);
    return GSQ_OK;
}
