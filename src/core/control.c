/* Changes between steps. Each takes effect on all ranks or on none. */
#include "base/c_locale.h"
#include "core/environment.h"
#include "core/progress.h"

gsq_status gsq_set_options(gsq_context *ctx, const char *options)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_options *parsed = NULL;
    char *statement = NULL;
    gsq_status status = gsq_environment_parse(&ctx->environment, options, ctx->store.options,
                                              __func__, &parsed, &statement);
    status = gsq_context_agree(ctx, status, statement ? statement : "a call to gsq_set_options");
    free(statement);
    if (status != GSQ_OK) {
        gsq_options_free(parsed);
        return status;
    }
    gsq_progress_pause(ctx);
    gsq_store_replace_options(&ctx->store, parsed);
    gsq_progress_resume(ctx);
    return GSQ_OK;
}

gsq_status gsq_set_loss_scale(gsq_context *ctx, double scale)
{
    GSQ_NEED_CONTEXT(ctx);
    char statement[80];
    locale_t locale = gsq_c_locale_enter();
    snprintf(statement, sizeof statement, "a call to gsq_set_loss_scale with %.17g", scale);
    gsq_c_locale_leave(locale);
    GSQ_TRY(gsq_context_agree(ctx, gsq_loss_scale_check(scale), statement));
    gsq_progress_pause(ctx);
    gsq_store_set_loss_scale(&ctx->store, scale);
    gsq_progress_resume(ctx);
    return GSQ_OK;
}

gsq_status gsq_forget(gsq_context *ctx, const char *name)
{
    GSQ_NEED_CONTEXT(ctx);
    char statement[GSQ_MAX_NAME + 64] = "a call to gsq_forget for all names";
    if (name)
        snprintf(statement, sizeof statement, "a call to gsq_forget for '%s'", name);
    GSQ_TRY(gsq_context_agree(ctx, GSQ_OK, statement));
    gsq_progress_pause(ctx);
    gsq_store_forget(&ctx->store, name);
    gsq_progress_resume(ctx);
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
