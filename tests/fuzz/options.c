/* Options are refused with a cause, or they have a canonical text that means the same, and work. */
#include "options/options.h"
#include "base/rules_file.h"
#include "codecs/descriptor.h"
#include "codecs/registry.h"
#include "fuzz/target.h"
#include "options/keys.h"
#include "quant/recipe.h"
#include "support/random.h"

#include <gradsqueeze/message.h>

/* The mode. Without the first, zero bytes divide the argument, the file's text and the variable. */
enum { IS_A_FILE = 1, COMPRESS = 2 };

static const char *const names[] = {NULL, "", "a", "w", "a.bias", "embed.0", "a:b", "*", "é"};

/* Arbitrary text must not choose code to load. */
gsq_status __wrap_gsq_plugin_load(const char *path); /* NOLINT */
gsq_status __wrap_gsq_plugin_load(const char *path)  /* NOLINT */
{
    return *path ? GSQ_OK : GSQ_ERR_IO;
}

static void compare_codec(const gsq_options *a, const gsq_options *b, const char *name,
                          const gsq_codec *codec)
{
    double first[GSQ_CODEC_MAX_OPTIONS], second[GSQ_CODEC_MAX_OPTIONS];
    gsq_options_codec(a, name, codec, first);
    gsq_options_codec(b, name, codec, second);
    for (size_t i = 0; i < codec->option_count; i++)
        PROMISE(first[i] == second[i]);
}

static bool has_feedback(const gsq_tensor_settings *settings)
{
    return settings->feedback == GSQ_FEEDBACK_DEFAULT ? settings->codec->feedback
                                                      : settings->feedback == GSQ_FEEDBACK_ON;
}

static void compare_tensor(const gsq_options *a, const gsq_options *b, const char *name)
{
    gsq_tensor_settings first, second;
    gsq_options_tensor(a, name, &first);
    gsq_options_tensor(b, name, &second);
    PROMISE(first.policy == second.policy && first.codec == second.codec);
    if (first.codec) {
        compare_codec(a, b, name, first.codec);
        PROMISE(has_feedback(&first) == has_feedback(&second));
        first.feedback = second.feedback;
    }
    for (const gsq_key *key = gsq_tensor_keys; key->name; key++)
        PROMISE(!key->width || gsq_key_equal(key, &first, &second));
}

static void check_canonical_text(const gsq_options *options, const gsq_rules *rules)
{
    const char *text = gsq_options_text(options);
    gsq_options *again;
    SUCCEEDS(gsq_options_parse(&(gsq_option_sources){.argument = text}, &again));
    PROMISE(strcmp(text, gsq_options_text(again)) == 0);
    for (const gsq_key *key = gsq_context_keys; key->name; key++)
        PROMISE(gsq_key_equal(key, gsq_options_context(options), gsq_options_context(again)));
    for (size_t i = 0; i < GSQ_COUNT_OF(names); i++)
        compare_tensor(options, again, names[i]);
    for (size_t i = 0; i < gsq_min(rules->count, 8); i++)
        compare_tensor(options, again, rules->items[i].glob);
    SUCCEEDS(gsq_options_inherit(again, options));
    gsq_options_free(again);
}

static void compress_twice(const char *text)
{
    enum { ROWS = 17, COLUMNS = 19, COUNT = ROWS * COLUMNS };
    float values[COUNT];
    unsigned char message[2 * sizeof values];
    gsq_tensor tensor = {"w", values, GSQ_F32, .ndim = 2, .shape = {ROWS, COLUMNS}};
    gsq_compressor *compressor;
    SUCCEEDS(gsq_compressor_create(text, &compressor));
    for (uint64_t step = 0; step < 2; step++) {
        size_t size;
        random_fill(values, COUNT, step);
        gsq_status status = gsq_compress(compressor, &tensor, message, sizeof message, &size);
        if (status == GSQ_OK)
            SUCCEEDS(gsq_decompress(message, size, values, COUNT, GSQ_F32));
        else
            PROMISE(strstr(gsq_last_error(), "max_state"));
    }
    SUCCEEDS(gsq_compressor_destroy(&compressor));
}

/* The quantizer has the same grammar, with keys of its own. */
static bool find_recipes(const gsq_rules *rules)
{
    if (gsq_recipe_check(rules) != GSQ_OK)
        return false;
    for (size_t i = 1; i < GSQ_COUNT_OF(names); i++) {
        gsq_recipe recipe;
        gsq_status status = gsq_recipe_find(rules, (gsq_role)(i % 2), names[i], &recipe);
        PROMISE(status == GSQ_OK || status == GSQ_ERR_OPTION);
    }
    return true;
}

static bool try_sources(const gsq_option_sources *sources, bool compress)
{
    gsq_rules rules;
    if (gsq_rules_parse(sources->argument, "options", &rules) != GSQ_OK)
        return false;
    bool is_recipe = find_recipes(&rules);
    gsq_options *options = NULL;
    gsq_status status = gsq_options_parse(sources, &options);
    PROMISE(status == GSQ_OK || status == GSQ_ERR_OPTION || status == GSQ_ERR_IO);
    if (status == GSQ_OK)
        check_canonical_text(options, &rules);
    if (status == GSQ_OK && compress)
        compress_twice(gsq_options_text(options));
    gsq_options_free(options);
    gsq_rules_free(&rules);
    return is_recipe || status == GSQ_OK;
}

bool fuzz_run(unsigned mode, unsigned char *bytes, size_t size)
{
    char *text = NULL;
    gsq_option_sources sources = {0};
    if (!(mode & IS_A_FILE)) {
        text = memcpy(fuzz_alloc(size + 3), bytes, size);
        sources.file_text = text + strlen(text) + 1;
        sources.variable = sources.file_text + strlen(sources.file_text) + 1;
    } else if (gsq_rules_read_file(fuzz_file(bytes, size), &text) != GSQ_OK) {
        return false;
    }
    sources.argument = text;
    bool accepted = try_sources(&sources, mode & COMPRESS);
    free(text);
    return accepted;
}

static void add_key(const char *before, const gsq_key *key)
{
    char text[400];
    const char *last_word = key->words ? strrchr(key->words, '|') : NULL;
    const char *value = last_word ? last_word + 1 : key->initial ? key->initial : "1";
    int size = snprintf(text, sizeof text, "%s%s=%s;", before, key->name, value);
    fuzz_add_seed(0, text, (size_t)size);
}

#define ADD(mode, text) fuzz_add_seed(mode, text, sizeof(text) - 1)

void fuzz_make_seeds(void)
{
    const gsq_key *tables[] = {gsq_tensor_keys, gsq_context_keys, gsq_local_keys, gsq_recipe_keys};
    for (size_t i = 0; i < GSQ_COUNT_OF(tables); i++)
        for (const gsq_key *key = tables[i]; key->name; key++)
            add_key("", key);
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++) {
        char text[400], value[GSQ_VALUE_TEXT_SIZE];
        int size = snprintf(text, sizeof text, "min_size=0; w: %s", codec->name);
        for (size_t j = 0; j < codec->option_count; j++) {
            gsq_key key = gsq_codec_key(codec, j);
            size += snprintf(text + size, sizeof text - (size_t)size, ", %s=%s", key.name,
                             gsq_value_format(&key, gsq_codec_default(codec, j), value));
        }
        fuzz_add_seed(COMPRESS, text, (size_t)size);
    }
    ADD(0, "codec=Top-K, ratio=1%; embed.*: powersgd, rank=8; *.bias: none # why\n");
    ADD(0, "dgc\0a\\:b: 1bit, block=1k\0[!a-c]?\\*: momentum=0.5, feedback=on; \"a\": auto");
    ADD(0, "max_state=1.5GiB, stall=500ms, timeout=2h, trace='a;b', segment=1e3");
    ADD(0, "a*: int8; *b: block=8; ab: rank=0; [ab]?: onebit, block=1M");
    ADD(0, "a: int4; *: scale=mse, percentile=1; ?: topk, ratio=2");
    ADD(0, "int4, group=32; a: fp16, mode=qat; *.bias: none");
    ADD(COMPRESS, "adaptive, min_size=0, clip=2, warmup=1");
    ADD(COMPRESS, "auto, min_size=0, error=0.2");
    ADD(IS_A_FILE, "\xef\xbb\xbfint8\r\nw: int4,\r\n");
    ADD(IS_A_FILE, "\xff\xfei\0n\0t\0004\0");
}
