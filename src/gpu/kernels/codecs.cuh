/* The block encodings of kernels/scalar/block.c, each at its default size. A codec has
 *
 *   V                 values in each lane
 *   size(n)           bytes of a block of n elements, without its table of rows
 *   encode(block, v)  may overwrite v, and returns false in some lane if it cannot be encoded
 *   decode(block, v)
 *
 * The bytes lie in shared memory, at any alignment, with room for a whole block. */
#ifndef GSQ_GPU_KERNELS_CODECS_CUH
#define GSQ_GPU_KERNELS_CODECS_CUH

#include "gpu/kernels/lanes.cuh"

struct Block {
    uint8_t *bytes;
    unsigned n;
    uint32_t key, pattern; /* as in gsq_gpu_task, for this block */
    float *scratch;        /* SCRATCH words of shared memory */
};

GSQ_DEVICE void put_16(uint8_t *to, uint32_t word)
{
    to[0] = (uint8_t)word;
    to[1] = (uint8_t)(word >> 8);
}

GSQ_DEVICE uint32_t get_16(const uint8_t *from)
{
    return from[0] | (uint32_t)from[1] << 8;
}

/* All lanes have the word. */
GSQ_DEVICE void put_header(uint8_t *to, uint32_t word)
{
    if (lane() < 4)
        to[lane()] = (uint8_t)(word >> 8 * lane());
}

GSQ_DEVICE uint32_t get_header(const uint8_t *from)
{
    return get_16(from) | get_16(from + 2) << 16;
}

struct Bf16 {
    static constexpr unsigned V = 16, SCRATCH = 0;
    static constexpr bool HAS_ROWS = false;

    GSQ_DEVICE static constexpr unsigned size(unsigned n)
    {
        return 2 * n;
    }

    GSQ_DEVICE static bool encode(Block b, float (&v)[V])
    {
        bool valid = true;
        EACH (k, V) {
            valid &= magnitude_bits(v[k]) < 0x7f7f8000;
            put_16(b.bytes + 2 * (k * LANES + lane()), to_bf16(v[k]));
        }
        return valid;
    }

    GSQ_DEVICE static void decode(Block b, float (&v)[V])
    {
        EACH (k, V)
            v[k] = from_bf16((uint16_t)get_16(b.bytes + 2 * (k * LANES + lane())));
    }
};

struct Fp16 {
    static constexpr unsigned V = 32, SCRATCH = 0;
    static constexpr bool HAS_ROWS = false;

    GSQ_DEVICE static constexpr unsigned size(unsigned n)
    {
        return 1 + 2 * n;
    }

    GSQ_DEVICE static int clamped(int exponent)
    {
        return min(max(exponent, -102), 113);
    }

    GSQ_DEVICE static bool encode(Block b, float (&v)[V])
    {
        uint32_t magnitude = largest_magnitude(v);
        int exponent = clamped(exponent_of(magnitude) - 14);
        if (lane() == 0)
            b.bytes[0] = (uint8_t)exponent;
        EACH (k, V) {
            float normal = fabsf(v[k]) >= 0x1p-126F ? v[k] : 0;
            put_16(b.bytes + 1 + 2 * (k * LANES + lane()),
                   to_f16(normal * power_of_two(-exponent)));
        }
        return magnitude < 0x7f7ff000;
    }

    GSQ_DEVICE static void decode(Block b, float (&v)[V])
    {
        float scale = power_of_two(clamped((int8_t)b.bytes[0]));
        EACH (k, V)
            v[k] = from_f16((uint16_t)get_16(b.bytes + 1 + 2 * (k * LANES + lane()))) * scale;
    }
};

/* Symmetric, and rounded to nearest. No valid value then needs clamping or flushing. */
template <unsigned BITS> struct Integers {
    static constexpr unsigned V = 2 * BITS, SCRATCH = V * LANES + LANES;
    static constexpr bool HAS_ROWS = true;

    GSQ_DEVICE static constexpr unsigned size(unsigned n)
    {
        return 4 + (n * BITS + 7) / 8;
    }

    GSQ_DEVICE static bool encode(Block b, float (&v)[V])
    {
        constexpr float top = (1 << (BITS - 1)) - 1;
        uint32_t magnitude = largest_magnitude(v), nibbles = 0;
        float span = fminf(fmaxf(__uint_as_float(magnitude), top * 0x1p-125F), 0x1.fffffp127F);
        float scale = span / top, inverse = 1 / scale;
        put_header(b.bytes, __float_as_uint(scale));
        EACH (k, V) {
            uint32_t code = __float_as_uint(v[k] * inverse + 0x1.8p23F); /* rounds to an integer */
            if (BITS == 8)
                b.bytes[4 + k * LANES + lane()] = (uint8_t)code;
            else
                nibbles |= (code & 15) << 4 * k;
        }
        if (BITS == 4)
            put_nibbles(b.bytes + 4, nibbles);
        return magnitude < INF_BITS;
    }

    /* Two neighbouring lanes share bytes. The even one writes those of the even values. */
    GSQ_DEVICE static void put_nibbles(uint8_t *codes, uint32_t own)
    {
        uint32_t other = shuffle_xor(own, 1), odd = lane() % 2;
        uint32_t bytes = odd ? (other >> 4 & 0x0f0f0f0f) | (own & 0xf0f0f0f0)
                             : (own & 0x0f0f0f0f) | (other << 4 & 0xf0f0f0f0);
        EACH (j, 4)
            codes[(2 * j + odd) * (LANES / 2) + lane() / 2] = (uint8_t)(bytes >> 8 * j);
    }

    GSQ_DEVICE static void decode(Block b, float (&v)[V])
    {
        float scale = __uint_as_float(get_header(b.bytes));
        const uint8_t *codes = b.bytes + 4 + lane() * BITS / 8;
        EACH (k, V) {
            uint32_t code = (uint32_t)codes[k * LANES * BITS / 8]
                            << (32 - BITS - lane() * BITS % 8);
            v[k] = (float)((int32_t)code >> (32 - BITS)) * scale;
        }
    }
};

struct OneBit {
    static constexpr unsigned V = 32, SCRATCH = 0;
    static constexpr bool HAS_ROWS = false;

    GSQ_DEVICE static constexpr unsigned size(unsigned n)
    {
        return 8 + (n + 7) / 8;
    }

    /* The CPU divides in fp64, which rounds to the same fp32. */
    GSQ_DEVICE static float mean_of(float own_sum, unsigned count)
    {
        float sum = sum_of_lanes(own_sum), divisor = (float)max(count, 1U);
        return fabsf(sum) < divisor * 0x1p-116F ? 0 : sum / divisor;
    }

    GSQ_DEVICE static bool encode(Block b, float (&v)[V])
    {
        float all = 0, below = 0, above = 0;
        EACH (k, V)
            all += v[k];
        float mean = mean_of(all, b.n);
        unsigned count = 0;
        EACH (k, V) {
            bool bit = v[k] > mean && k * LANES + lane() < b.n;
            below += bit ? 0 : v[k];
            above += bit ? v[k] : 0;
            count += bit;
            uint32_t bits = warp_ballot(bit) >> (threadIdx.x & LANES);
            if (lane() < 2)
                b.bytes[8 + 2 * k + lane()] = (uint8_t)(bits >> 8 * lane());
        }
        count = sum_of_lanes(count);
        float low = mean_of(below, b.n - count), high = mean_of(above, count);
        put_header(b.bytes, __float_as_uint(low));
        put_header(b.bytes + 4, __float_as_uint(high));
        return max(magnitude_bits(mean), max(magnitude_bits(low), magnitude_bits(high))) < INF_BITS;
    }

    GSQ_DEVICE static void decode(Block b, float (&v)[V])
    {
        uint32_t low = get_header(b.bytes), high = get_header(b.bytes + 4), bit = 1U << lane() % 8;
        EACH (k, V)
            v[k] = __uint_as_float(b.bytes[8 + 2 * k + lane() / 8] & bit ? high : low);
    }
};

#endif
