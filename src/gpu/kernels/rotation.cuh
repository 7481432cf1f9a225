/* The rotated encodings of kernels/scalar/rotation.c. Each lane transforms its 16 values in
 * registers, and a transposition through shared memory brings the other four stages there too. The
 * values are integers, which floats hold exactly. */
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

/* All eight stages, which leave the square transposed. */
GSQ_DEVICE void transform_square(float (&v)[LANES], float *square)
{
    transform(v);
    transpose(v, square);
    transform(v);
}

/* Of x below 2^22, with ties to even. Faster than a conversion. */
GSQ_DEVICE float nearest_integer(float x)
{
    return x + 0x1.8p23F - 0x1.8p23F;
}

/* Of the block times `factor`. */
GSQ_DEVICE float sum_of_squares(const float (&v)[LANES], float factor)
{
    float squares = 0x1p-100F;
    EACH (k, LANES)
        squares = fmaf(v[k] * factor, v[k] * factor, squares);
    return sum_of_lanes(squares);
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
    static constexpr float NORM = BITS == 2 ? 1565 : 1896, CELL = 512;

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

    /* Shifts in from below the code of t, which is in cells. Bits from the 23rd on are rubbish. */
    GSQ_DEVICE static uint32_t append_code(uint32_t codes, float t)
    {
        float cells = fabsf(t);
        codes = __funnelshift_l(__float_as_uint(t), codes, 1);
        if (BITS == 4)
            return codes * 8 + floor_bits(fminf(fminf(cells, fmaf(cells, 0.5F, 2.5F)), 7));
        return BITS == 2 ? codes * 2 + (cells >= 3) : codes;
    }

    /* Returns this lane's product of values and levels. */
    GSQ_DEVICE static int quantise(const float (&y)[V], int dither, uint32_t (&words)[BITS])
    {
        float table = own_level(), offset = ((float)dither + 0.5F) / CELL, product = 0;
        EACH (word, BITS) {
            words[word] = 0;
            EACH (i, IN_WORD) {
                unsigned k = (word + 1) * IN_WORD - 1 - i;
                float t = fmaf(y[k], 1 / CELL, offset);
                words[word] = append_code(words[word], t);
                product =
                    fmaf(y[k], BITS == 1 ? copysignf(1, t) : level_of(words[word], table), product);
            }
        }
        return (int)product;
    }

    GSQ_DEVICE static void put_words(uint8_t *codes, const uint32_t (&words)[BITS], uint32_t mask)
    {
        if (HALF)
            codes[lane()] = (uint8_t)(words[0] & mask);
        else
            EACH (word, BITS)
                put_16(codes + 2 * (word * LANES + lane()), words[word] & mask);
    }

    /* Rounds the block times `factor` and `gain` to integers. Returns the largest. */
    GSQ_DEVICE static int round_to_integers(float (&v)[V], float factor, float gain, uint32_t noise)
    {
        float offset = ((float)(noise >> 20) - 2047.5F) * 0x1p-12F, largest = 0;
        EACH (k, V) {
            v[k] = nearest_integer(fmaf(v[k] * factor, gain, offset));
            largest = fmaxf(largest, fabsf(v[k]));
        }
        return (int)max_of_lanes((uint32_t)largest);
    }

    GSQ_DEVICE static void rotate(Block b, float (&v)[V], uint32_t noise)
    {
        uint32_t signs = scramble(counter(b, b.pattern));
        float offset =
            ((float)(noise >> 16 & 15) - 7.5F) / 16; /* so that the nearest is the floor */
        flip_signs(v, signs);
        transform_square(v, b.scratch);
        EACH (k, V)
            v[k] = nearest_integer(fmaf(v[k], 1.0F / 16, offset));
        flip_signs(v, signs >> 16);
        transform_square(v, b.scratch);
    }

    GSQ_DEVICE static bool encode(Block b, float (&v)[V])
    {
        uint32_t magnitude = largest_magnitude(v), words[BITS];
        bool is_sent = magnitude >= SMALLEST && magnitude < LIMIT;
        EACH (k, V) /* all threads of a warp go on, but no integer may overflow */
            v[k] = is_sent ? v[k] : 1;
        float squares = sum_of_squares(v, 1);
        int exponent = squares >= 0x1p-60F && squares <= 0x1p120F ? 0 : exponent_of(magnitude);
        float factor = power_of_two(-exponent);
        if (warp_ballot(exponent != 0))
            squares = sum_of_squares(v, factor);
        float norm = sqrtf(squares);

        uint32_t noise = scramble(counter(b, b.pattern) - lane() + LANES);
        int width = round_to_integers(v, factor, NORM / norm, noise) >> (BITS == 4 ? 2 : 1);
        rotate(b, v, noise);
        int dither = (int16_t)(noise + (lane() << 12)) * width >> 16;
        int product = sum_of_lanes(quantise(v, dither, words));

        float scale = norm * (NORM / LANES) / (float)product * power_of_two(exponent + HALF);
        uint32_t header = (__float_as_uint(scale) + PATTERNS / 2) / PATTERNS * PATTERNS | b.pattern;
        uint32_t mask = is_sent ? ~0U : 0;
        put_header(b.bytes, header & mask);
        put_words(b.bytes + 4, words, mask);
        return magnitude < LIMIT;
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
        transform_square(v, b.scratch);
        flip_signs(v, signs >> 16);
        transform_square(v, b.scratch);
        EACH (k, V)
            v[k] = fmaf(v[k], signs >> k & 1 ? -scale : scale, 0);
    }
};

#endif
