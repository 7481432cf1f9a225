/* Two compressors in one plug-in. docs/plugins.md has the rules they follow.
 *
 *     cc -O2 -shared -fPIC $(pkg-config --cflags gradsqueeze) example_codecs.c -o example_codecs.so
 *     mpirun -np 2 gsq-bench -o 'plugin=./example_codecs.so, codec=terngrad'
 */
#include <gradsqueeze/codec.h>

#include <math.h>
#include <string.h>

/* In [0, 1). It depends on the seed and the place alone, so on neither threads nor packing. */
static double uniform(uint64_t seed, uint64_t place)
{
    uint64_t z = seed + place * 0x9e3779b97f4a7c15U; /* SplitMix64 */
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return (double)((z ^ (z >> 31)) >> 11) * 0x1p-53;
}

/* ---- TernGrad (Wen et al., 2017), a block codec ----
 * A block is its largest magnitude s as a float, then two bits for each x. That becomes s with x's
 * sign, with probability |x| / s, and otherwise 0: right on average, so it needs no feedback. */

static const float levels[4] = {0, 1, -1, 0};

static size_t block_length(const gsq_codec_view *view)
{
    return (size_t)view->options[0];
}

static size_t encoded_size(const gsq_codec_view *view, size_t n)
{
    size_t block = block_length(view), rest = n % block;
    return n / block * (sizeof(float) + (block + 3) / 4) +
           (rest ? sizeof(float) + (rest + 3) / 4 : 0);
}

static int encode(const gsq_codec_view *view, size_t offset, size_t n, const float *input,
                  float *residual, void *bytes)
{
    size_t block = block_length(view);
    memset(bytes, 0, encoded_size(view, n));
    for (size_t begin = 0; begin < n; begin += block) {
        size_t end = n - begin < block ? n : begin + block;
        float scale = 0;
        for (size_t i = begin; i < end; i++) {
            float magnitude = fabsf(input[i] + (residual ? residual[i] : 0));
            if (!isfinite(magnitude))
                return 1;
            scale = magnitude > scale ? magnitude : scale;
        }
        unsigned char *head = (unsigned char *)bytes + encoded_size(view, begin);
        memcpy(head, &scale, sizeof scale);
        for (size_t i = begin; i < end; i++) {
            float x = input[i] + (residual ? residual[i] : 0);
            int code = uniform(view->local_seed, offset + i) * scale < fabsf(x) ? 1 + (x < 0) : 0;
            head[sizeof scale + (i - begin) / 4] |= (unsigned char)(code << (i - begin) % 4 * 2);
            if (residual)
                residual[i] = x - levels[code] * scale;
        }
    }
    return 0;
}

static void decode(const gsq_codec_view *view, size_t offset, size_t n, const void *bytes,
                   const float *addend, float *output)
{
    (void)offset;
    size_t block = block_length(view);
    for (size_t begin = 0; begin < n; begin += block) {
        const unsigned char *head = (const unsigned char *)bytes + encoded_size(view, begin);
        float scale;
        memcpy(&scale, head, sizeof scale);
        for (size_t i = 0; i < block && begin + i < n; i++) {
            int code = head[sizeof scale + i / 4] >> i % 4 * 2 & 3;
            output[begin + i] = (addend ? addend[begin + i] : 0) + levels[code] * scale;
        }
    }
}

static const gsq_codec terngrad = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "terngrad",
    .help = "-1, 0 or 1 times a block's scale, chosen at random without bias",
    .options = &(const gsq_codec_option){.size = sizeof(gsq_codec_option),
                                         .name = "block",
                                         .type = GSQ_OPTION_INTEGER,
                                         .initial = 256,
                                         .min = 1,
                                         .max = GSQ_CODEC_MAX_GRANULE,
                                         .help = "elements that share a scale"},
    .option_count = 1,
    .block = &(const gsq_block_ops){.size = sizeof(gsq_block_ops),
                                    .granule = block_length,
                                    .encoded_size = encoded_size,
                                    .encode = encode,
                                    .decode = decode},
};

/* ---- Random-k (Stich et al., 2018), a sparse codec ----
 * One element from each of k equal stretches, so the indices rise without being sorted. */

static double ratio(const gsq_codec_view *view)
{
    return view->options[0];
}

static size_t choose(const gsq_codec_view *view, const float *held, size_t k, size_t *indices)
{
    (void)held;
    for (size_t i = 0, begin = 0; i < k; i++) {
        size_t length = view->count / k + (i < view->count % k);
        indices[i] = begin + (size_t)(uniform(view->local_seed, i) * (double)length);
        begin += length;
    }
    return k;
}

static const gsq_codec randomk = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "randomk",
    .help = "entries chosen at random",
    .options = &(const gsq_codec_option){.size = sizeof(gsq_codec_option),
                                         .name = "ratio",
                                         .type = GSQ_OPTION_REAL,
                                         .initial = 0.05,
                                         .min = 1e-9,
                                         .max = 1,
                                         .help = "share of entries sent"},
    .option_count = 1,
    .feedback = 1,
    .sparse =
        &(const gsq_sparse_ops){.size = sizeof(gsq_sparse_ops), .ratio = ratio, .select = choose},
};

const gsq_codec *gsq_plugin_codec(size_t index)
{
    return index == 0 ? &terngrad : index == 1 ? &randomk : NULL;
}
