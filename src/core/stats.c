#include "base/c_locale.h"
#include "base/json.h"
#include "base/names.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "core/progress.h"

#include <inttypes.h>
#include <math.h>

/* Copies as much as the caller's struct has room for, and keeps its size. */
static gsq_status copy_out(void *stats, const void *known, size_t known_size)
{
    if (!stats)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the pointer for the statistics is NULL");
    size_t size = *(const size_t *)stats;
    if (size <= sizeof size)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "set the size field of the statistics to their sizeof");
    memcpy((char *)stats + sizeof size, (const char *)known + sizeof size,
           gsq_min(size, known_size) - sizeof size);
    return GSQ_OK;
}

static gsq_stats total_stats(const gsq_context *ctx)
{
    gsq_stats stats = ctx->totals;
    stats.tensors = gsq_table_size(&ctx->store.table);
    stats.state_bytes = ctx->store.table.usage.state;
    stats.rollback_bytes = ctx->store.table.usage.copy;
    stats.nonfinite = ctx->store.nonfinite;
    stats.shape_changes = ctx->store.shape_changes;
    return stats;
}

gsq_status gsq_get_stats(gsq_context *ctx, gsq_stats *stats)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_progress_pause(ctx);
    gsq_stats known = total_stats(ctx);
    gsq_progress_resume(ctx);
    return copy_out(stats, &known, sizeof known);
}

static double sampled_error(const gsq_context *ctx, const gsq_entry *entry)
{
    const gsq_tally *tally = &entry->tally;
    if (!gsq_options_context(ctx->store.options)->summary)
        return NAN;
    return tally->error_squares ? sqrt(tally->error_squares / tally->exact_squares) : 0;
}

static double residual_norm(const gsq_context *ctx, const gsq_entry *entry)
{
    const gsq_state *state = &entry->state;
    double squares = 0;
    for (size_t at = 0, n; state->residual && (n = entry->shape.count - at); at += n) {
        const float *values = gsq_state_read(state, state->residual, at, &n);
        squares += ctx->engine.kernels->sum_squares(n, values);
    }
    bool lost = state->residual && state->gpu && gsq_gpu_has_failed(state->gpu);
    return lost ? NAN : sqrt(squares) / ctx->store.loss_scale;
}

static gsq_tensor_stats entry_stats(const gsq_context *ctx, const gsq_entry *entry)
{
    const gsq_tally *tally = &entry->tally;
    const gsq_adaptive unknown = {NULL, NAN, NAN, NAN, NAN};
    const gsq_adaptive *seen = entry->adaptive.choice ? &entry->adaptive : &unknown;
    return (gsq_tensor_stats){
        .codec = entry->last_codec->name,
        .count = entry->shape.count,
        .calls = tally->calls,
        .input_bytes = tally->input_bytes,
        .sent_bytes = tally->sent_bytes,
        .plain_bytes = tally->plain_bytes,
        .state_bytes = entry->usage.state,
        .nonfinite = tally->nonfinite,
        .shape_changes = tally->shape_changes,
        .seconds = tally->seconds,
        .residual_norm = residual_norm(ctx, entry),
        .error = sampled_error(ctx, entry),
        .variance = seen->variance,
        .small_share = seen->small_share,
        .norm = seen->norm,
        .largest = seen->largest,
        .memory = entry->staged_because  ? "staged"
                  : entry->in_gpu_memory ? "gpu"
                                         : "host",
        .staged_because = entry->staged_because ? entry->staged_because : "",
    };
}

/* Entries whose first call may yet be refused are the table's last, and do not count. */
static bool is_known(const gsq_entry *entry)
{
    return entry && entry->last_codec;
}

gsq_status gsq_get_tensor_stats(gsq_context *ctx, const char *name, gsq_tensor_stats *stats)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_tensor_stats known = {0};
    gsq_progress_pause(ctx);
    const gsq_entry *entry = name ? gsq_table_find(&ctx->store.table, name) : NULL;
    if (is_known(entry))
        known = entry_stats(ctx, entry);
    gsq_progress_resume(ctx);
    if (!known.codec)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "no tensor named '%.200s' has been reduced",
                        name ? name : "(null)");
    return copy_out(stats, &known, sizeof known);
}

const char *gsq_tensor_name(gsq_context *ctx, size_t index)
{
    if (!ctx)
        return NULL;
    gsq_progress_pause(ctx);
    const gsq_entry *entry = gsq_table_at(&ctx->store.table, index);
    const char *name = is_known(entry) ? entry->name : NULL;
    gsq_progress_resume(ctx);
    return name;
}

/* A figure that was not measured is a dash. */
static void print_figure(FILE *out, double value)
{
    if (isfinite(value))
        fprintf(out, " %10.4g", value);
    else
        fprintf(out, " %10s", "-");
}

static void print_staging(const gsq_context *ctx, FILE *out)
{
    size_t on_gpu = 0, staged = 0;
    for (const gsq_entry *entry = ctx->store.table.head; is_known(entry); entry = entry->hh.next) {
        on_gpu += entry->in_gpu_memory;
        staged += entry->staged_because != NULL;
    }
    if (on_gpu)
        fprintf(out, "# tensors in GPU memory: %zu encoded there, %zu staged through the host\n",
                on_gpu - staged, staged);
    for (const gsq_entry *entry = ctx->store.table.head; is_known(entry); entry = entry->hh.next) {
        if (!entry->staged_because)
            continue;
        fprintf(out, "# staged (%s): ", entry->staged_because);
        gsq_json_escape(out, entry->name);
        fputc('\n', out);
    }
}

static gsq_status print_summary(gsq_context *ctx, FILE *out)
{
    gsq_stats total = total_stats(ctx);
    fprintf(out,
            "# gradsqueeze, rank %d of %d: %" PRIu64 " calls in %.3f s, %.2f MB sent where a plain "
            "allreduce sends %.2f MB\n# %-8s %12s %8s %10s %10s %10s %10s  %s\n",
            ctx->world.rank, ctx->world.size, total.calls, total.seconds,
            1e-6 * (double)total.sent_bytes, 1e-6 * (double)total.plain_bytes, "codec", "elements",
            "calls", "ratio", "error", "residual", "ms/call", "tensor");
    for (const gsq_entry *entry = ctx->store.table.head; is_known(entry); entry = entry->hh.next) {
        gsq_tensor_stats s = entry_stats(ctx, entry);
        fprintf(out, "  %-8s %12" PRIu64 " %8" PRIu64, s.codec, s.count, s.calls);
        print_figure(out, s.sent_bytes ? (double)s.plain_bytes / (double)s.sent_bytes : NAN);
        print_figure(out, s.error);
        print_figure(out, s.residual_norm);
        print_figure(out, s.calls ? 1e3 * s.seconds / (double)s.calls : NAN);
        fputs("  ", out);
        gsq_json_escape(out, entry->name);
        fputc('\n', out);
    }
    print_staging(ctx, out);
    return GSQ_OK;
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
static gsq_status print_choices(gsq_context *ctx, FILE *out)
{
    const char *text = gsq_options_text(ctx->store.options);
    size_t rules = gsq_options_rules_length(ctx->store.options);
    fwrite(text, 1, rules, out);
    for (gsq_entry *entry = ctx->store.table.head; is_known(entry); entry = entry->hh.next) {
        gsq_store_refresh(&ctx->store, entry);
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

static gsq_status print_with(gsq_status (*print)(gsq_context *, FILE *), gsq_context *ctx,
                             FILE *out)
{
    if (!out)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the stream to print to is NULL");
    gsq_progress_pause(ctx);
    gsq_number_style style = gsq_c_numbers_enter();
    gsq_status status = print(ctx, out);
    gsq_c_numbers_leave(style);
    gsq_progress_resume(ctx);
    if (status == GSQ_OK && (fflush(out) != 0 || ferror(out)))
        return GSQ_FAIL(GSQ_ERR_IO, "cannot write to the stream");
    return status;
}

gsq_status gsq_print_summary(gsq_context *ctx, FILE *out)
{
    GSQ_NEED_CONTEXT(ctx);
    return print_with(print_summary, ctx, out);
}

gsq_status gsq_print_choices(gsq_context *ctx, FILE *out)
{
    GSQ_NEED_CONTEXT(ctx);
    return print_with(print_choices, ctx, out);
}
