/* A block's table of rows, as in kernels/rows.h. */
#ifndef GSQ_GPU_KERNELS_ROWS_CUH
#define GSQ_GPU_KERNELS_ROWS_CUH

#include "gpu/kernels/lanes.cuh"
#include "gpu/task.h"

template <unsigned V> struct Rows {
    static constexpr uint32_t MOST_RAISED = 14, ZERO = 15;
    uint8_t *table;
    unsigned table_size;
    unsigned phase, reciprocal;

    /* Within one block, a wider row acts like one of the block's width. That keeps the numbers so
     * small that a multiplication divides. */
    GSQ_DEVICE Rows(const gsq_gpu_task &task, unsigned start, uint8_t *bytes)
        : table(bytes), table_size((task.row_slots + 1) / 2)
    {
        unsigned width = min(task.row_width, V * LANES);
        unsigned left_in_row = task.row_width - (task.row_phase + start) % task.row_width;
        phase = width - min(left_in_row, width);
        reciprocal = (1U << 20) / width + 1;
    }

    GSQ_DEVICE unsigned slot_at(unsigned i) const
    {
        return (phase + i) * reciprocal >> 20;
    }

    GSQ_DEVICE unsigned slot_of(unsigned k) const
    {
        return slot_at(k * LANES + lane());
    }

    GSQ_DEVICE int code_of(unsigned k) const
    {
        return table[slot_of(k) / 2] >> slot_of(k) % 2 * 4 & 15;
    }

    GSQ_DEVICE void measure(const float (&v)[V], uint32_t *largest) const
    {
        for (unsigned slot = lane(); slot < 2 * table_size; slot += LANES)
            largest[slot] = 0;
        __syncwarp();
        uint32_t run = 0;
        EACH (k, V) {
            run = max(run, magnitude_bits(v[k]));
            if (k + 1 == V || slot_of(k + 1) != slot_of(k)) {
                atomicMax(&largest[slot_of(k)], run);
                run = 0;
            }
        }
        __syncwarp();
    }

    /* Writes the table. `scratch` has a word for each slot. */
    GSQ_DEVICE void raise(float (&v)[V], unsigned n, float *scratch) const
    {
        uint32_t *largest = (uint32_t *)scratch, of_block = largest_magnitude(v);
        measure(v, largest);
        auto code = [&](unsigned slot) {
            uint32_t steps = min((of_block - largest[slot]) >> 24, +MOST_RAISED);
            return slot > slot_at(max(n, 1U) - 1) ? 0 : largest[slot] ? steps : ZERO;
        };
        for (unsigned byte = lane(); byte < table_size; byte += LANES)
            table[byte] = (uint8_t)(code(2 * byte) | code(2 * byte + 1) << 4);
        __syncwarp();
        EACH (k, V)
            v[k] *= power_of_two(2 * code_of(k));
    }

    GSQ_DEVICE void lower(float (&v)[V]) const
    {
        EACH (k, V)
            v[k] = fmaf(v[k], code_of(k) == ZERO ? 0 : power_of_two(-2 * code_of(k)), 0);
    }
};

#endif
