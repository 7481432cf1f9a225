/* Changes between steps. Each takes effect on all ranks or on none. */
#include "base/c_locale.h"
#include "core/request.h"
#include "state/rollback.h"

gsq_status gsq_end_step(gsq_context *ctx, int skipped)
{
    GSQ_NEED_CONTEXT(ctx);
    GSQ_TRY(gsq_context_negotiate(ctx, GSQ_OK,
                                  skipped ? "a call to gsq_end_step for a skipped step"
                                          : "a call to gsq_end_step for a step that was taken"));
    gsq_progress_pause(&ctx->progress);
    gsq_rollback_end_step(&ctx->store, skipped);
    gsq_progress_resume(&ctx->progress);
    return GSQ_OK;
}

gsq_status gsq_set_options(gsq_context *ctx, const char *options)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_options *parsed = NULL;
    char *statement = NULL;
    gsq_status status = gsq_environment_parse(&ctx->environment, options, ctx->store.options,
                                              __func__, &parsed, &statement);
    status =
        gsq_context_negotiate(ctx, status, statement ? statement : "a call to gsq_set_options");
    free(statement);
    if (status != GSQ_OK) {
        gsq_options_free(parsed);
        return status;
    }
    gsq_progress_pause(&ctx->progress);
    gsq_store_replace_options(&ctx->store, parsed);
    gsq_progress_resume(&ctx->progress);
    return GSQ_OK;
}

gsq_status gsq_set_loss_scale(gsq_context *ctx, double scale)
{
    GSQ_NEED_CONTEXT(ctx);
    char statement[80];
    gsq_number_style style = gsq_c_numbers_enter();
    snprintf(statement, sizeof statement, "a call to gsq_set_loss_scale with %.17g", scale);
    gsq_c_numbers_leave(style);
    GSQ_TRY(gsq_context_negotiate(ctx, gsq_loss_scale_check(scale), statement));
    gsq_progress_pause(&ctx->progress);
    gsq_store_set_loss_scale(&ctx->store, scale);
    gsq_progress_resume(&ctx->progress);
    return GSQ_OK;
}

gsq_status gsq_get_loss_scale(const gsq_context *ctx, double *scale)
{
    GSQ_NEED_CONTEXT(ctx);
    if (!scale)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_get_loss_scale got a NULL pointer");
    *scale = ctx->store.loss_scale;
    return GSQ_OK;
}

gsq_status gsq_forget(gsq_context *ctx, const char *name)
{
    GSQ_NEED_CONTEXT(ctx);
    char statement[GSQ_MAX_NAME + 64] = "a call to gsq_forget for all names";
    if (name)
        snprintf(statement, sizeof statement, "a call to gsq_forget for '%s'", name);
    GSQ_TRY(gsq_context_negotiate(ctx, GSQ_OK, statement));
    gsq_progress_pause(&ctx->progress);
    gsq_store_forget(&ctx->store, name);
    gsq_progress_resume(&ctx->progress);
    return GSQ_OK;
}

gsq_status gsq_add_alias(gsq_context *ctx, const char *name, const char *alias)
{
    GSQ_NEED_CONTEXT(ctx);
    char statement[2 * GSQ_MAX_NAME + 64] = "a call to gsq_add_alias";
    gsq_alias *added = NULL;
    gsq_status status = gsq_alias_create(name, alias, &added);
    if (status == GSQ_OK)
        snprintf(statement, sizeof statement, "a call to gsq_add_alias with '%s' for '%s'", alias,
                 name);
    status = gsq_context_negotiate(ctx, status, statement);
    if (status != GSQ_OK) {
        gsq_aliases_free(added);
        return status;
    }
    gsq_progress_pause(&ctx->progress);
    gsq_store_add_alias(&ctx->store, added);
    gsq_progress_resume(&ctx->progress);
    return GSQ_OK;
}

gsq_status gsq_check_globs(gsq_context *ctx, const char *const *names, size_t n)
{
    GSQ_NEED_CONTEXT(ctx);
    if (n && !names)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the list of %zu names is NULL", n);
    gsq_progress_pause(&ctx->progress);
    for (size_t i = 0; i < n; i++)
        gsq_options_tensor(ctx->store.options, names[i], &(gsq_tensor_settings){0});
    gsq_store_review_globs(&ctx->store);
    gsq_progress_resume(&ctx->progress);
    return GSQ_OK;
}

gsq_status gsq_get_momentum(gsq_context *ctx, const char *name, double *momentum)
{
    GSQ_NEED_CONTEXT(ctx);
    if (!momentum)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_get_momentum got a NULL pointer");
    gsq_tensor_settings settings = {0};
    gsq_progress_pause(&ctx->progress);
    if (name && !gsq_store_changes_nothing(&ctx->store))
        gsq_options_tensor(ctx->store.options, name, &settings);
    gsq_progress_resume(&ctx->progress);
    *momentum = settings.momentum;
    return GSQ_OK;
}

gsq_status gsq_set_stream(gsq_context *ctx, void *stream)
{
    GSQ_NEED_CONTEXT(ctx);
    ctx->placement.stream = stream;
    return GSQ_OK;
}

gsq_status gsq_set_step(gsq_context *ctx, uint64_t step)
{
    GSQ_NEED_CONTEXT(ctx);
    ctx->step = step;
    return GSQ_OK;
}

gsq_status gsq_get_step(const gsq_context *ctx, uint64_t *step)
{
    GSQ_NEED_CONTEXT(ctx);
    if (!step)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_get_step got a NULL pointer");
    *step = ctx->step;
    return GSQ_OK;
}
