/* Writing a compressor. Needs no MPI. The built-in compressors use this same interface.
 *
 * A codec sees fp32 arrays only: the library converts types, applies clipping and momentum, owns
 * all memory and does all communication. Callbacks cannot fail and must be deterministic.
 */
#ifndef GRADSQUEEZE_CODEC_H
#define GRADSQUEEZE_CODEC_H

#include <gradsqueeze/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GSQ_CODEC_ABI 1
#define GSQ_CODEC_MAX_OPTIONS 16
#define GSQ_CODEC_MAX_GRANULE 16384

typedef enum { GSQ_SIMD_SCALAR, GSQ_SIMD_AVX2, GSQ_SIMD_AVX512, GSQ_SIMD_NEON } gsq_simd;

typedef enum {
    GSQ_OPTION_INTEGER,
    GSQ_OPTION_REAL,   /* "1%" is 0.01 */
    GSQ_OPTION_SWITCH, /* off is 0, on is 1 */
    GSQ_OPTION_CHOICE  /* the index of a word in `choices` */
} gsq_option_type;

/* A key that users may set in a rule. Codecs may share a key, each with its own default.
 * Later releases may append fields, for which zero keeps the behaviour of earlier releases. */
typedef struct {
    size_t size; /* sizeof(gsq_codec_option); the library steps through a table by this */
    const char *name;
    gsq_option_type type;
    double initial;
    double min, max;     /* inclusive, for numbers */
    const char *choices; /* "nearest|stochastic" */
    const char *help;
} gsq_codec_option;

/* The tensor that a callback works on, in one step. Callbacks that give a size, a count or a ratio
 * run before `state` and `work` exist. */
typedef struct {
    size_t size;
    const double *options; /* in the order of the codec's option table */
    size_t count;          /* elements */
    int ndim;              /* 0 when the caller gave a count and no shape */
    const size_t *shape;
    uint64_t step;        /* steps this name has completed */
    uint64_t shared_seed; /* equal on all ranks and in all steps */
    uint64_t local_seed;  /* differs between ranks and between steps */
    gsq_simd simd;        /* this rank's instruction set; results must not depend on it */
    size_t cache_bytes;   /* this core's L2 cache; results must not depend on it */
    void *state;          /* state_size() bytes, zero at first, kept and checkpointed by name */
    void *work;           /* scratch for this step, for the kinds that ask for it */

    /* Since release 0.3; `size` says whether they are there. Where the ranks of a host share a
     * tensor, a view shows one part of it: `count` is the part's, and `ndim` is 0. */
    size_t origin;    /* elements of the tensor before this part */
    size_t row_width; /* elements in a row of the tensor; 0 without a shape, or with one row */
    unsigned stage;   /* block codecs: 0 for a rank's own values, more for each level of sums */
} gsq_codec_view;

/* A block codec turns each run of `granule` elements into a fixed number of bytes, on its own: the
 * encoding of a range is the encodings of its granules in a row, and only the last may be short.
 * A range starts `offset` elements into the tensor. Threads may work on different ranges of a
 * tensor at once. `bytes` has no alignment. */
typedef struct {
    size_t size;
    size_t (*granule)(const gsq_codec_view *view); /* 1 to GSQ_CODEC_MAX_GRANULE */
    size_t (*encoded_size)(const gsq_codec_view *view, size_t n);
    /* Encodes x = input + residual, and leaves x minus its decoded value in residual, which is NULL
     * without feedback. Returns non-zero if some x is Inf or NaN; the outputs then do not matter.
     */
    int (*encode)(const gsq_codec_view *view, size_t offset, size_t n, const float *input,
                  float *residual, void *bytes);
    /* output = addend + the decoded values. addend may be NULL, or equal to output. All ranks must
     * get the same values, so this may not use state or local_seed. Any bytes must be safe. */
    void (*decode)(const gsq_codec_view *view, size_t offset, size_t n, const void *bytes,
                   const float *addend, float *output);
} gsq_block_ops;

typedef struct gsq_sparse_ops gsq_sparse_ops; /* gradsqueeze/codec_sparse.h */
typedef struct gsq_linear_ops gsq_linear_ops; /* gradsqueeze/codec_linear.h */

/* The first three fields stay in place in every ABI. */
typedef struct {
    uint32_t abi;     /* GSQ_CODEC_ABI */
    uint32_t version; /* of the encoding and the state, from 1; stored data records it */
    const char *name;
    const char *help;
    const gsq_codec_option *options;
    size_t option_count;
    int feedback;        /* whether error feedback is on by default */
    const char *implies; /* NULL, or defaults that choosing it sets: "momentum=0.9, warmup=200" */

    /* Optional. State is cleared with the residual, and when its size or the codec changes. */
    size_t (*state_size)(const gsq_codec_view *view);
    /* Optional. Gradients are `factor` times as large from now on. */
    void (*rescale)(const gsq_codec_view *view, double factor);

    /* Exactly one is set. */
    const gsq_block_ops *block;
    const gsq_sparse_ops *sparse;
    const gsq_linear_ops *linear;
} gsq_codec;

/* Makes a codec available by name in this process; call it on every rank. The descriptor must stay
 * valid for good. An unknown ABI number or a taken name is refused. */
GSQ_API gsq_status gsq_register_codec(const gsq_codec *codec);

/* A shared object named by `plugin=PATH` defines this. It returns its index-th codec, then NULL. */
GSQ_API const gsq_codec *gsq_plugin_codec(size_t index);

#ifdef __cplusplus
}
#endif

#include <gradsqueeze/codec_linear.h>
#include <gradsqueeze/codec_sparse.h>

#endif
