#include "tools/quantize/report.h"

#include "base/terminal.h"
#include "quant/qtensor.h"
#include "quant/recipe.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

report report_make(bool restoring, bool quiet)
{
    return (report){restoring, quiet, .live = !quiet && isatty(STDERR_FILENO), .shown = -1};
}

void report_expect(report *out, const model *all)
{
    out->tensors += all->count;
    for (size_t i = 0; i < all->count; i++) {
        out->total += all->tensors[i].plain.bytes;
        out->quantised += all->tensors[i].quantised;
    }
}

void report_begin(const report *out)
{
    if (out->quiet)
        return;
    printf("done  dtype  format %12s %12s  ratio", "plain bytes", "packed bytes");
    puts(out->restoring ? "  tensor" : "  SNR, dB  max error  tensor");
}

static int percentage(const report *out)
{
    return out->total ? (int)(100 * (double)out->done / (double)out->total) : 100;
}

void report_advance(report *out, uint64_t plain_bytes)
{
    out->done += plain_bytes;
    if (out->live && percentage(out) != out->shown)
        fprintf(stderr, "%3d%%\r", out->shown = percentage(out));
}

void report_hide_progress(report *out)
{
    if (out->live && out->shown >= 0)
        fputs("    \r", stderr);
    out->shown = -1;
}

void report_tensor(report *out, const model_tensor *tensor, const tensor_error *error)
{
    if (out->quiet)
        return;
    report_hide_progress(out);
    char format[GSQ_VALUE_TEXT_SIZE] = "kept";
    if (tensor->quantised)
        gsq_scheme_format(&tensor->scheme, format);
    uint64_t plain = tensor->plain.bytes, packed = packed_bytes(tensor);
    printf("%3d%%  %-6s %-6s %12" PRIu64 " %12" PRIu64 " %6.2f  ", percentage(out),
           tensor->plain.type->name, format, plain, packed, gsq_size_ratio(plain, packed));
    if (!out->restoring && tensor->quantised)
        printf("%7.1f  %9.3g  ",
               error->noise > 0 ? 10 * log10(error->signal / error->noise) : INFINITY,
               error->largest);
    else if (!out->restoring)
        printf("%7s  %9s  ", "-", "-");
    gsq_print_escaped(stdout, tensor->plain.name);
    putchar('\n');
    fflush(stdout);
}

void report_file(report *out, uint64_t input_size, uint64_t output_size)
{
    out->input_size += input_size;
    out->output_size += output_size;
}

gsq_status report_end(const report *out)
{
    if (out->quiet)
        return GSQ_OK;
    printf("%s %zu of %zu tensors: %" PRIu64 " bytes became %" PRIu64 ", a ratio of %.2f.\n",
           out->restoring ? "Restored" : "Quantised", out->quantised, out->tensors, out->input_size,
           out->output_size,
           out->restoring ? gsq_size_ratio(out->output_size, out->input_size)
                          : gsq_size_ratio(out->input_size, out->output_size));
    if (fflush(stdout) != 0 || ferror(stdout))
        return GSQ_FAIL(GSQ_ERR_IO, "cannot write the report to standard output");
    return GSQ_OK;
}
