#include "observe/stats_json.h"

#include "base/error.h"
#include "base/json.h"
#include "base/numbers.h"
#include "options/canonical.h"
#include "options/keys.h"

#include <inttypes.h>
#include <stdlib.h>

/* Members keep the names of the structs' fields. */
#define COUNT(stats, field) gsq_json_count(out, #field, (stats).field)
#define REAL(stats, field) gsq_json_real(out, #field, (stats).field)
#define TEXT(stats, field) gsq_json_text(out, #field, (stats).field)

static void print_settings(FILE *out, const gsq_context_settings *settings)
{
    const gsq_key *const tables[] = {gsq_context_keys, gsq_local_keys};
    const char *separator = "";
    fputs(",\"settings\":{", out);
    for (size_t i = 0; i < GSQ_COUNT_OF(tables); i++) {
        for (const gsq_key *key = tables[i]; key->name; key++) {
            char text[GSQ_VALUE_TEXT_SIZE];
            if (!key->width)
                continue;
            fprintf(out, "%s\"%s\":", separator, key->name);
            gsq_json_string(out, gsq_key_format(key, settings, text));
            separator = ",";
        }
    }
    fputc('}', out);
}

static void print_totals(FILE *out, gsq_stats stats)
{
    fprintf(out, ",\"totals\":{\"calls\":%" PRIu64, stats.calls);
    COUNT(stats, tensors);
    COUNT(stats, input_bytes);
    COUNT(stats, sent_bytes);
    COUNT(stats, plain_bytes);
    COUNT(stats, state_bytes);
    COUNT(stats, nonfinite);
    COUNT(stats, shape_changes);
    REAL(stats, seconds);
    COUNT(stats, rollback_bytes);
    REAL(stats, wait_seconds);
    fputc('}', out);
}

static void print_tensor(FILE *out, const char *name, gsq_tensor_stats stats)
{
    fputs("{\"name\":", out);
    gsq_json_string(out, name);
    TEXT(stats, codec);
    COUNT(stats, count);
    COUNT(stats, calls);
    COUNT(stats, input_bytes);
    COUNT(stats, sent_bytes);
    COUNT(stats, plain_bytes);
    COUNT(stats, state_bytes);
    COUNT(stats, nonfinite);
    COUNT(stats, shape_changes);
    REAL(stats, seconds);
    REAL(stats, residual_norm);
    REAL(stats, error);
    REAL(stats, variance);
    REAL(stats, small_share);
    REAL(stats, norm);
    REAL(stats, largest);
    TEXT(stats, memory);
    TEXT(stats, staged_because);
    fputc('}', out);
}

gsq_status gsq_stats_print_json(FILE *out, const gsq_stats *totals, const gsq_store *store,
                                int rank, int ranks)
{
    char *rules;
    gsq_context_settings defaults = {0};
    gsq_keys_reset(gsq_context_keys, &defaults);
    GSQ_TRY(gsq_layers_print(store->options, &defaults, &rules));
    gsq_json_begin(out, "gradsqueeze.stats", 1);
    gsq_json_count(out, "rank", (uint64_t)rank);
    gsq_json_count(out, "ranks", (uint64_t)ranks);
    gsq_json_text(out, "rules", rules);
    free(rules);
    print_settings(out, gsq_options_context(store->options));
    print_totals(out, gsq_stats_complete(totals, store));
    fputs(",\"tensors\":[", out);
    for (const gsq_entry *entry = store->table.head; gsq_stats_has_entry(entry);
         entry = entry->hh.next) {
        fputs(entry == store->table.head ? "" : ",", out);
        print_tensor(out, entry->name, gsq_stats_of_entry(store, entry));
    }
    fputs("]}\n", out);
    return GSQ_OK;
}
