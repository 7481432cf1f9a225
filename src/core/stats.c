/* The public functions for statistics. */
#include "base/c_locale.h"
#include "base/numbers.h"
#include "core/context.h"
#include "observe/stats_json.h"
#include "observe/summary.h"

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

gsq_status gsq_get_stats(gsq_context *ctx, gsq_stats *stats)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_progress_pause(&ctx->progress);
    gsq_stats known = gsq_stats_complete(&ctx->totals, &ctx->store);
    gsq_progress_resume(&ctx->progress);
    return copy_out(stats, &known, sizeof known);
}

gsq_status gsq_get_tensor_stats(gsq_context *ctx, const char *name, gsq_tensor_stats *stats)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_tensor_stats known = {0};
    gsq_progress_pause(&ctx->progress);
    const gsq_entry *entry = name ? gsq_table_find(&ctx->store.table, name) : NULL;
    if (gsq_stats_has_entry(entry))
        known = gsq_stats_of_entry(&ctx->store, entry);
    gsq_progress_resume(&ctx->progress);
    if (!known.codec)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "no tensor named '%.200s' has been reduced",
                        name ? name : "(null)");
    return copy_out(stats, &known, sizeof known);
}

const char *gsq_tensor_name(gsq_context *ctx, size_t index)
{
    if (!ctx)
        return NULL;
    gsq_progress_pause(&ctx->progress);
    const gsq_entry *entry = gsq_table_at(&ctx->store.table, index);
    const char *name = gsq_stats_has_entry(entry) ? entry->name : NULL;
    gsq_progress_resume(&ctx->progress);
    return name;
}

static gsq_status print_summary(gsq_context *ctx, FILE *out)
{
    gsq_summary_print(out, &ctx->totals, &ctx->store, &ctx->world);
    return GSQ_OK;
}

static gsq_status print_json(gsq_context *ctx, FILE *out)
{
    return gsq_stats_print_json(out, &ctx->totals, &ctx->store, ctx->world.rank, ctx->world.size);
}

static gsq_status print_choices(gsq_context *ctx, FILE *out)
{
    return gsq_summary_print_choices(out, &ctx->store);
}

static gsq_status print_with(gsq_status (*print)(gsq_context *, FILE *), gsq_context *ctx,
                             FILE *out)
{
    if (!out)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the stream to print to is NULL");
    gsq_progress_pause(&ctx->progress);
    gsq_number_style style = gsq_c_numbers_enter();
    gsq_status status = print(ctx, out);
    gsq_c_numbers_leave(style);
    gsq_progress_resume(&ctx->progress);
    if (status == GSQ_OK && (fflush(out) != 0 || ferror(out)))
        return GSQ_FAIL(GSQ_ERR_IO, "cannot write to the stream");
    return status;
}

gsq_status gsq_print_summary(gsq_context *ctx, FILE *out)
{
    GSQ_NEED_CONTEXT(ctx);
    return print_with(print_summary, ctx, out);
}

gsq_status gsq_print_stats_json(gsq_context *ctx, FILE *out)
{
    GSQ_NEED_CONTEXT(ctx);
    return print_with(print_json, ctx, out);
}

static gsq_status print_waiting(gsq_context *ctx, FILE *out)
{
    gsq_summary_print_waiting(out, &ctx->totals);
    return GSQ_OK;
}

void gsq_context_print_reports(gsq_context *ctx)
{
    if (ctx->world.rank != 0)
        return;
    if (gsq_options_context(ctx->store.options)->summary)
        print_with(print_summary, ctx, stderr);
    if (gsq_store_changes_nothing(&ctx->store) && ctx->totals.calls)
        print_with(print_waiting, ctx, stderr);
}

gsq_status gsq_print_choices(gsq_context *ctx, FILE *out)
{
    GSQ_NEED_CONTEXT(ctx);
    return print_with(print_choices, ctx, out);
}
