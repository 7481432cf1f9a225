/* What the host hands to the block kernels. Read by both C and CUDA C++. */
#ifndef GSQ_GPU_TASK_H
#define GSQ_GPU_TASK_H

#include <gradsqueeze/types.h>

/* In a thread block. Sixteen of them take one block of a codec. */
enum { GSQ_GPU_THREADS = 256 };

/* A run of one tensor's elements that starts on a block. One launch takes an array of tasks.
 *
 *   encode:  encoding = encode(input + residual), and the residual keeps the error
 *   decode:  output = (terms[0]... + input + terms[1]...) / divisor, added in this order
 *   largest: of the input's magnitudes
 *   copy:    output = input, where n counts bytes
 */
typedef struct gsq_gpu_task {
    const void *input; /* may be NULL for decoding */
    float *residual;   /* may be NULL */
    uint8_t *encoding;
    const uint8_t *terms[2]; /* two series of encodings, `term_stride` bytes apart within each */
    uint64_t term_stride;
    void *output;
    uint32_t term_counts[2];
    uint32_t n;
    uint8_t input_type, output_type; /* gsq_dtype; not GSQ_F64 */
    uint8_t drain;                   /* decoding adds the residual and zeroes it */
    uint8_t format;                  /* gsq_block_type, which chooses the kernel */

    uint32_t key, pattern; /* of rotated blocks: the shared seed plus the offset; the encoder's */
    uint32_t row_slots, row_width, row_phase;

    float divisor;
    /* 0, or finite sums beyond it saturate, and add their excess times the factor to the residual.
     */
    float limit, excess_factor;

    /* Results. Kernels only ever set them, so they start at 0. */
    uint32_t largest; /* as bits */
    uint8_t nonfinite, saturated;
} gsq_gpu_task;

#endif
