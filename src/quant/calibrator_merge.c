/* Merging calibrators. Counts and ranges merge exactly; moving averages are weighted by batches.
 * Exported, a record is its summary, its channel ranges and its name, padded to 8 bytes. */
#include "quant/calibrator.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "quant/call.h"

#include <stdlib.h>

static size_t range_bytes(const gsq_summary *summary)
{
    return 2 * summary->channels.count * sizeof(float);
}

static size_t exported_size(const gsq_summary *summary, const char *name)
{
    return gsq_round_up(sizeof *summary + range_bytes(summary) + strlen(name) + 1, 8);
}

static gsq_status merge_record(gsq_calibrator *calibrator, const char *name,
                               const gsq_summary *from, const float *ranges)
{
    gsq_observed *record = gsq_name_table_get(&calibrator->records, name, sizeof *record);
    if (!record || !from->batches)
        return record ? GSQ_OK : GSQ_ERR_MEMORY;
    gsq_summary *into = &record->summary;
    GSQ_TRY(gsq_observed_check_channels(name, into, from->channels));
    if (!into->batches) {
        if (from->channels.count) {
            if (!(record->named.owned[0] = gsq_calloc(range_bytes(from), 1)))
                return GSQ_ERR_MEMORY;
            memcpy(record->named.owned[0], ranges, range_bytes(from));
        }
        *into = *from;
        return GSQ_OK;
    }
    gsq_observed_extend(record, ranges);
    into->batches += from->batches;
    double weight = (double)from->batches / (double)into->batches;
    into->average_low += weight * (from->average_low - into->average_low);
    into->average_high += weight * (from->average_high - into->average_high);
    gsq_spread_merge(&into->spread, from->spread);
    gsq_histogram_merge(&into->histogram, &from->histogram);
    return GSQ_OK;
}

static gsq_status merge_records(gsq_calibrator *into, const gsq_calibrator *from)
{
    for (size_t i = 0; i < from->records.count; i++) {
        const gsq_observed *record = (const gsq_observed *)from->records.entries[i];
        GSQ_TRY(merge_record(into, record->named.name, &record->summary, record->named.owned[0]));
    }
    return GSQ_OK;
}

void gsq_calibrator_replace(gsq_calibrator *calibrator, gsq_calibrator *from)
{
    gsq_calibrator_clear(calibrator, NULL);
    calibrator->records = from->records;
    from->records = (gsq_name_table){0};
}

static gsq_status merge(gsq_calibrator *into, const gsq_calibrator *from)
{
    gsq_calibrator both = {0};
    gsq_status status = merge_records(&both, into);
    if (status == GSQ_OK)
        status = merge_records(&both, from);
    if (status == GSQ_OK)
        gsq_calibrator_replace(into, &both);
    gsq_calibrator_clear(&both, NULL);
    return status;
}

gsq_status gsq_calibrator_merge(gsq_calibrator *into, const gsq_calibrator *from)
{
    GSQ_QUANT_NEED_POINTER(into);
    GSQ_QUANT_NEED_POINTER(from);
    GSQ_QUANT_RETURN(merge(into, from));
}

gsq_status gsq_calibrator_export(const gsq_calibrator *calibrator, void **bytes, size_t *size)
{
    const gsq_name_table *records = &calibrator->records;
    *size = 0;
    for (size_t i = 0; i < records->count; i++) {
        const gsq_observed *record = (const gsq_observed *)records->entries[i];
        *size += exported_size(&record->summary, record->named.name);
    }
    char *at = *bytes = gsq_calloc(*size, 1);
    if (!at)
        return GSQ_ERR_MEMORY;
    for (size_t i = 0; i < records->count; i++) {
        const gsq_observed *record = (const gsq_observed *)records->entries[i];
        const gsq_summary *summary = &record->summary;
        char *to = mempcpy(at, summary, sizeof *summary);
        if (summary->channels.count)
            to = mempcpy(to, record->named.owned[0], range_bytes(summary));
        memcpy(to, record->named.name, strlen(record->named.name) + 1);
        at += exported_size(summary, record->named.name);
    }
    return GSQ_OK;
}

static gsq_status import(gsq_calibrator *calibrator, const char *bytes, size_t size)
{
    for (size_t at = 0; at < size;) {
        const gsq_summary *summary = (const void *)(bytes + at);
        const void *ranges = summary + 1;
        const char *name = (const char *)ranges + range_bytes(summary);
        GSQ_TRY(merge_record(calibrator, name, summary, ranges));
        at += exported_size(summary, name);
    }
    return GSQ_OK;
}

gsq_status gsq_calibrator_import(gsq_calibrator *calibrator, const void *bytes, size_t size)
{
    GSQ_QUANT_RETURN(import(calibrator, bytes, size));
}
