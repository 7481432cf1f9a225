/* The rotated encodings of kernels/scalar/rotation.c. Each lane transforms its 16 values in
 * registers, and a transposition through shared memory brings the other four stages there too. */
#ifndef GSQ_GPU_KERNELS_ROTATION_CUH
#define GSQ_GPU_KERNELS_ROTATION_CUH

#include "gpu/kernels/codecs.cuh"

/* In words. Both keep a warp's accesses in separate banks. */
constexpr unsigned SQUARE_PITCH = 20, SQUARE_SIZE = LANES * SQUARE_PITCH + LANES;

GSQ_DEVICE void transpose(float (&v)[LANES], float *square)
{
    __syncwarp();
    EACH (k, LANES)
        square[k * SQUARE_PITCH + lane()] = v[k];
    __syncwarp();
    const float4 *row = (const float4 *)(square + lane() * SQUARE_PITCH);
    EACH (k, 4) {
        float4 four = row[k];
        v[4 * k] = four.x, v[4 * k + 1] = four.y, v[4 * k + 2] = four.z, v[4 * k + 3] = four.w;
    }
}

GSQ_DEVICE void transform(float (&v)[LANES])
{
    EACH (stage, 4)
        EACH (k, LANES) {
            if (k >> stage & 1)
                continue;
            float a = v[k], b = v[k + (1 << stage)];
            v[k] = a + b;
            v[k + (1 << stage)] = a - b;
        }
}

GSQ_DEVICE void flip_signs(float (&v)[LANES], uint32_t signs)
{
    EACH (k, LANES)
        v[k] = signs >> k & 1 ? -v[k] : v[k];
}

/* Both rounds without the outer signs, which is its own inverse up to a factor. */
GSQ_DEVICE void transform_twice(float (&v)[LANES], uint32_t inner_signs, float *square)
{
    transform(v);
    transpose(v, square);
    transform(v);
    flip_signs(v, inner_signs);
    transform(v);
    transpose(v, square);
    transform(v);
}

GSQ_DEVICE uint32_t scramble(uint32_t counter)
{
    counter = (counter ^ counter >> 16) * 0x85ebca6bU;
    counter = (counter ^ counter >> 13) * 0xc2b2ae35U;
    return counter ^ counter >> 16;
}

/* With HALF, only the first half of the codes is sent. */
template <unsigned BITS, bool HALF = false> struct Rotated {
    static constexpr unsigned V = LANES, SCRATCH = SQUARE_SIZE, IN_WORD = 16 / BITS;
    static constexpr bool HAS_ROWS = true;
    static constexpr uint32_t PATTERNS = 1 << 10, SMALLEST = 0x08800000, LIMIT = 0x7b800000;

    GSQ_DEVICE static constexpr unsigned size(unsigned)
    {
        return 4 + (HALF ? 16 : 32 * BITS);
    }

    GSQ_DEVICE static uint32_t counter(Block b, uint32_t pattern)
    {
        return b.key + pattern * 0x9e3779b9U + lane();
    }

    /* The level whose code is in the low bits of this lane's number. */
    GSQ_DEVICE static float own_level()
    {
        int index = (int)(lane() % (1 << (BITS - 1)));
        float level = (float)(BITS == 4 ? max(2 * index + 1, 4 * index - 8) : 3 + 7 * index);
        return lane() >> (BITS - 1) & 1 ? -level : level;
    }

    /* The level of the code in the low bits. The lanes serve as a table. */
    GSQ_DEVICE static float level_of(uint32_t codes, float table)
    {
        return BITS == 1 ? (codes & 1 ? -1.0F : 1.0F) : shuffle_in_half(table, codes);
    }

    /* Shifts t's code in from below. Bits from the 23rd on are rubbish. */
    GSQ_DEVICE static uint32_t append_code(uint32_t codes, float t)
    {
        float cells = fabsf(t);
        codes = __funnelshift_l(__float_as_uint(t), codes, 1);
        if (BITS == 4)
            return codes * 8 + floor_bits(fminf(fminf(cells, fmaf(cells, 0.5F, 2.5F)), 7));
        return BITS == 2 ? codes * 2 + (cells >= 1) : codes;
    }

    /* Returns this lane's product of values and levels. */
    GSQ_DEVICE static float quantise(const float (&y)[V], float inverse, float dither,
                                     uint32_t (&words)[BITS])
    {
        float levels[V], table = own_level(), product = 0;
        EACH (word, BITS) {
            words[word] = 0;
            EACH (i, IN_WORD) {
                unsigned k = (word + 1) * IN_WORD - 1 - i;
                float t = fmaf(y[k], inverse, dither);
                words[word] = append_code(words[word], t);
                levels[k] = BITS == 1 ? copysignf(1, t) : level_of(words[word], table);
            }
        }
        EACH (k, V)
            product = fmaf(y[k], levels[k], product);
        return product;
    }

    GSQ_DEVICE static void put_words(uint8_t *codes, const uint32_t (&words)[BITS], uint32_t mask)
    {
        if (HALF)
            codes[lane()] = (uint8_t)(words[0] & mask);
        else
            EACH (word, BITS)
                put_16(codes + 2 * (word * LANES + lane()), words[word] & mask);
    }

    GSQ_DEVICE static bool encode(Block b, float (&v)[V])
    {
        float largest = 0, squares = 0;
        EACH (k, V)
            largest = fmaxf(largest, fabsf(v[k])); /* NaN shows in the squares instead */
        uint32_t magnitude = max_of_lanes(__float_as_uint(largest));
        float normaliser = power_of_two(-exponent_of(min(magnitude, LIMIT)));
        EACH (k, V) {
            v[k] *= normaliser;
            squares = fmaf(v[k], v[k], squares);
        }
        squares = sum_of_lanes(squares);

        uint32_t signs = scramble(counter(b, b.pattern)), words[BITS];
        flip_signs(v, signs);
        transform_twice(v, signs >> 16, b.scratch);

        float cell = BITS == 4 ? 0.27F : 0.9816F;
        float inverse = BITS == 1 ? 1 : 1 / (sqrtf(squares) * (LANES * cell));
        float width = __uint_as_float(magnitude) * normaliser * (BITS == 4 ? 4.0F : 8.0F) * inverse;
        float noise =
            (float)((int32_t)scramble(counter(b, b.pattern) + LANES) >> 16 | 1) * 0x1p-16F;
        float product = sum_of_lanes(quantise(v, inverse, noise * width, words));

        float scale = squares / product * power_of_two(exponent_of(magnitude) + HALF);
        uint32_t header = (__float_as_uint(scale) + PATTERNS / 2) / PATTERNS * PATTERNS | b.pattern;
        uint32_t mask = magnitude < SMALLEST ? 0 : ~0U;
        put_header(b.bytes, header & mask);
        put_words(b.bytes + 4, words, mask);
        return magnitude < LIMIT && squares == squares;
    }

    GSQ_DEVICE static void decode(Block b, float (&v)[V])
    {
        uint32_t header = get_header(b.bytes);
        float table = own_level(), scale = __uint_as_float(header / PATTERNS * PATTERNS);
        EACH (word, BITS) {
            uint32_t codes =
                HALF ? b.bytes[4 + lane()] : get_16(b.bytes + 4 + 2 * (word * LANES + lane()));
            EACH (i, IN_WORD)
                v[word * IN_WORD + i] = HALF && i >= V / 2 ? 0 : level_of(codes >> i * BITS, table);
        }
        uint32_t signs = scramble(counter(b, header % PATTERNS));
        transform_twice(v, signs >> 16, b.scratch);
        EACH (k, V)
            v[k] = fmaf(v[k], signs >> k & 1 ? -scale : scale, 0);
    }
};

#endif
