/* The sizes of the weights that have been through a quantizer. */
#include "base/utf8.h"
#include "quant/qtensor.h"
#include "quant/quantizer.h"

#include <inttypes.h>

static const gsq_quant_layer *layer_at(const gsq_quantizer *quantizer, size_t index)
{
    const gsq_name_table *layers = &quantizer->layers[GSQ_WEIGHT];
    return index < layers->count ? (const gsq_quant_layer *)layers->entries[index] : NULL;
}

static gsq_size_report total(const gsq_quantizer *quantizer)
{
    gsq_size_report sum = {0};
    const gsq_quant_layer *layer;
    for (size_t i = 0; (layer = layer_at(quantizer, i)); i++) {
        sum.tensors += layer->report.tensors;
        sum.quantized += layer->report.quantized;
        sum.original_bytes += layer->report.original_bytes;
        sum.bytes += layer->report.bytes;
    }
    return sum;
}

gsq_status gsq_quantizer_size(const gsq_quantizer *quantizer, const char *name,
                              gsq_size_report *report)
{
    GSQ_QUANT_NEED_POINTER(quantizer);
    GSQ_QUANT_NEED_SIZED(report);
    const gsq_quant_layer *layer =
        name ? gsq_name_table_find(&quantizer->layers[GSQ_WEIGHT], name) : NULL;
    GSQ_QUANT_NEED(!name || (layer && layer->report.tensors),
                   "tensor '%.200s' has not been quantised", name);
    size_t size = report->size;
    *report = layer ? layer->report : total(quantizer);
    report->size = size;
    report->ratio = gsq_size_ratio(report->original_bytes, report->bytes);
    return GSQ_OK;
}

static void print_row(FILE *out, const char *format, gsq_size_report report, const char *name)
{
    fprintf(out, "%-6s %14" PRIu64 " %14" PRIu64 " %7.2f  ", format, report.original_bytes,
            report.bytes, gsq_size_ratio(report.original_bytes, report.bytes));
    /* Names come from model files, and must not steer a terminal. */
    for (const unsigned char *c = (const unsigned char *)name; *c;) {
        size_t control = gsq_control_length(c);
        fputc(control ? '?' : *c, out);
        c += control ? control : 1;
    }
    fputc('\n', out);
}

gsq_status gsq_quantizer_print(const gsq_quantizer *quantizer, FILE *out)
{
    GSQ_QUANT_NEED_POINTER(quantizer);
    GSQ_QUANT_NEED_POINTER(out);
    fprintf(out, "%-6s %14s %14s %7s  %s\n", "format", "bytes before", "bytes after", "ratio",
            "tensor");
    const gsq_quant_layer *layer;
    for (size_t i = 0; (layer = layer_at(quantizer, i)); i++) {
        char format[GSQ_VALUE_TEXT_SIZE] = "none";
        if (layer->report.quantized)
            gsq_scheme_format(&layer->recipe.scheme, format);
        if (layer->report.tensors)
            print_row(out, format, layer->report, layer->named.name);
    }
    print_row(out, "", total(quantizer), "(total)");
    if (fflush(out) || ferror(out))
        return GSQ_FAIL(GSQ_ERR_IO, "cannot write the size report");
    return GSQ_OK;
}
