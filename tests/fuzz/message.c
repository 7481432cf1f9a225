/* A message is described, and decompressed into a buffer of the exact size or not at all. */
#include "base/hash.h"
#include "base/tensor.h"
#include "fuzz/target.h"
#include "support/random.h"

#include <gradsqueeze/message.h>

enum { OUTPUT_TYPE = 3, AS_IT_IS = 0x80 }; /* the mode */
enum { SIZE_AT = 8, CHECKSUM_BYTES = 8, MAX_COUNT = 1 << 18, UNWRITTEN = 0xa5 };

static void reseal(unsigned char *bytes, uint64_t size)
{
    if (size < SIZE_AT + sizeof size + CHECKSUM_BYTES)
        return;
    memcpy(bytes + SIZE_AT, &size, sizeof size);
    uint64_t checksum = gsq_hash(bytes, size - CHECKSUM_BYTES, 0);
    memcpy(bytes + size - CHECKSUM_BYTES, &checksum, CHECKSUM_BYTES);
}

bool fuzz_run(unsigned mode, unsigned char *bytes, size_t size)
{
    if (!(mode & AS_IT_IS))
        reseal(bytes, size);
    gsq_message_info info = {.size = sizeof info};
    gsq_status status = gsq_message_inspect(bytes, size, &info);
    PROMISE(status == GSQ_OK || status == GSQ_ERR_FORMAT);
    if (status != GSQ_OK || info.count > MAX_COUNT)
        return false;
    size_t count = 1;
    for (int d = 0; d < info.ndim; d++)
        count *= info.shape[d];
    PROMISE(count == info.count && strlen(info.codec) + strlen(info.name ? info.name : "") < size);

    gsq_dtype dtype = mode & OUTPUT_TYPE;
    size_t length = count * gsq_dtype_size(dtype);
    unsigned char *output = memset(fuzz_alloc(length), UNWRITTEN, length);
    status = gsq_decompress(bytes, size, output, count, dtype);
    PROMISE(status == GSQ_OK || status == GSQ_ERR_FORMAT);
    if (status != GSQ_OK && length)
        PROMISE(*output == UNWRITTEN && memcmp(output, output + 1, length - 1) == 0);
    free(output);
    return status == GSQ_OK;
}

static void add_message(const char *options, gsq_dtype dtype, size_t rows, size_t columns)
{
    static float values[MAX_COUNT];
    static unsigned char message[FUZZ_MAX_INPUT - 1];
    /* Small multiples of 1/8 have bits that are finite in every type. */
    for (size_t i = 0; i < MAX_COUNT; i++)
        values[i] = (float)(int)(16 * random_normal(rows, i)) / 8;
    gsq_tensor tensor = {"w", values, dtype, .ndim = 2, .shape = {rows, columns}};
    char rules[200];
    snprintf(rules, sizeof rules, "env=off, min_size=0, %s", options);
    gsq_compressor *compressor;
    size_t size;
    SUCCEEDS(gsq_compressor_create(rules, &compressor));
    SUCCEEDS(gsq_compress(compressor, &tensor, message, sizeof message, &size));
    SUCCEEDS(gsq_compressor_destroy(&compressor));
    fuzz_add_seed(dtype, message, size);
}

void fuzz_make_seeds(void)
{
    fuzz_add_golden_seeds(GSQ_F32, "gsqm");
    for (gsq_dtype dtype = GSQ_F32; dtype <= GSQ_BF16; dtype++) {
        add_message("none", dtype, 3, 5);
        add_message("none", dtype, 0, 5);
        add_message("int8, block=17, range=asymmetric", dtype, 15, 20);
        add_message("int4, block=33, rounding=stochastic", dtype, 15, 20);
        add_message("rot2", dtype, 15, 20);
        add_message("powersgd, rank=2", dtype, 17, 23);
    }
    /* Long ones cross chunks, and the gaps that a sparse offset cannot span. */
    add_message("onebit, block=4096", GSQ_F32, 100, 400);
    add_message("topk, ratio=0.00002", GSQ_F32, 400, 500);
    add_message("topk, ratio=0.1", GSQ_BF16, 20, 50);
    add_message("powersgd, rank=1", GSQ_F16, 200, 200);
}
