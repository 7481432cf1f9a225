/* Vectors of 16 lanes, whatever the width of the registers. A kernel in vector/ is written once on
 * these and compiled for each instruction set; kernels/lane.h has the scalar twins. Every operation
 * gives the same bits on all sets, except for which NaN: store results through vf32_canonical().
 *
 * Types: vf32, vi32, vf64, vmask; v8 and v16 are packed 8-bit and 16-bit lanes.
 *
 * Each instruction set's own header supplies, besides its reg_ primitives:
 *   VEC_NAME(name)                   name_avx2 and so on, for a family's table
 *   vmask_bits, vmask_from_bits      lane i is bit i of 16
 *   vi32_from_i8, _from_u8, _from_u16
 *   vi32_to_i8, _to_u8               saturating
 *   vi32_to_u16                      the values must fit
 *   v8_pack_words, v8_unpack_words   eight 16-bit values below 256, to and from eight bytes
 *   vf32_from_f16, vf32_to_f16       to nearest even; a canonical NaN stays canonical
 */
#ifndef GSQ_KERNELS_VEC_H
#define GSQ_KERNELS_VEC_H

#if defined(__aarch64__)
#include "kernels/neon/vec.h"
#elif defined(GSQ_VEC_AVX512)
#include "kernels/avx512/vec.h"
#else
#include "kernels/avx2/vec.h"
#endif

/* Runs the statements for i = 0, 16, ... below n, with `lanes` elements from i on. They are
 * compiled twice, so that `lanes` is the constant 16 in all but a last, short round. */
#define VEC_LOOP(i, lanes, n, ...) VEC_LOOP_WITH(, i, 0, lanes, n, __VA_ARGS__)

/* The same from `start`, a multiple of 16, and with a pragma for the loop. */
#define VEC_LOOP_FROM(i, start, lanes, n, ...) VEC_LOOP_WITH(, i, start, lanes, n, __VA_ARGS__)
#define VEC_LOOP_WITH(pragma, i, start, lanes, n, ...)                                             \
    do {                                                                                           \
        size_t i = (start);                                                                        \
        pragma for (; i + GSQ_LANES <= (n); i += GSQ_LANES)                                        \
        {                                                                                          \
            const size_t lanes = GSQ_LANES;                                                        \
            __VA_ARGS__                                                                            \
        }                                                                                          \
        if (__builtin_expect(i < (n), 0)) {                                                        \
            const size_t lanes = (n) % GSQ_LANES;                                                  \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    } while (0)

#define UNROLLED _Pragma("GCC unroll 4")
#define VEC_LOOP_UNROLLED(i, lanes, n, ...) VEC_LOOP_WITH(UNROLLED, i, 0, lanes, n, __VA_ARGS__)

/* Defines a function whose result has `value` in register r. */
#define VEC_MAP(type, name, parameters, value)                                                     \
    VEC_INLINE type name parameters                                                                \
    {                                                                                              \
        type out;                                                                                  \
        VEC_EACH(out.reg[r] = (value))                                                             \
        return out;                                                                                \
    }

/* The same for doubles, which take two registers, h = 0 and 1, for each r. */
#define VEC_MAP_F64(name, parameters, value)                                                       \
    VEC_INLINE vf64 name parameters                                                                \
    {                                                                                              \
        vf64 out;                                                                                  \
        VEC_EACH({                                                                                 \
            enum { h = 0 };                                                                        \
            out.reg[r][h] = (value);                                                               \
        })                                                                                         \
        VEC_EACH({                                                                                 \
            enum { h = 1 };                                                                        \
            out.reg[r][h] = (value);                                                               \
        })                                                                                         \
        return out;                                                                                \
    }

/* Floats. fma is a * b + c with one rounding; min and max give b if either is NaN. */
VEC_MAP(vf32, vf32_splat, (float x), reg_splat(x))
VEC_MAP(vf32, vf32_add, (vf32 a, vf32 b), a.reg[r] + b.reg[r])
VEC_MAP(vf32, vf32_sub, (vf32 a, vf32 b), a.reg[r] - b.reg[r])
VEC_MAP(vf32, vf32_mul, (vf32 a, vf32 b), a.reg[r] * b.reg[r])
VEC_MAP(vf32, vf32_div, (vf32 a, vf32 b), a.reg[r] / b.reg[r])
VEC_MAP(vf32, vf32_fma, (vf32 a, vf32 b, vf32 c), reg_fma(a.reg[r], b.reg[r], c.reg[r]))
VEC_MAP(vf32, vf32_min, (vf32 a, vf32 b), reg_min(a.reg[r], b.reg[r]))
VEC_MAP(vf32, vf32_max, (vf32 a, vf32 b), reg_max(a.reg[r], b.reg[r]))
VEC_MAP(vf32, vf32_clamp, (vf32 a, vf32 low, vf32 high),
        reg_min(reg_max(a.reg[r], low.reg[r]), high.reg[r]))
VEC_MAP(vf32, vf32_neg, (vf32 a), -a.reg[r])
VEC_MAP(vf32, vf32_abs, (vf32 a), (reg_f32)((reg_i32)a.reg[r] & GSQ_MAGNITUDE_MASK))
VEC_MAP(vf32, vf32_sqrt, (vf32 a), reg_sqrt(a.reg[r]))

/* Integers. Arithmetic wraps; shr shifts zeros in, and sar the sign. */
VEC_MAP(vi32, vi32_splat, (int32_t x), (reg_i32){0} + x)
VEC_MAP(vi32, vi32_add, (vi32 a, vi32 b), (reg_i32)((reg_u32)a.reg[r] + (reg_u32)b.reg[r]))
VEC_MAP(vi32, vi32_sub, (vi32 a, vi32 b), (reg_i32)((reg_u32)a.reg[r] - (reg_u32)b.reg[r]))
VEC_MAP(vi32, vi32_mul, (vi32 a, vi32 b), (reg_i32)((reg_u32)a.reg[r] * (reg_u32)b.reg[r]))
VEC_MAP(vi32, vi32_and, (vi32 a, vi32 b), a.reg[r] & b.reg[r])
VEC_MAP(vi32, vi32_or, (vi32 a, vi32 b), a.reg[r] | b.reg[r])
VEC_MAP(vi32, vi32_xor, (vi32 a, vi32 b), a.reg[r] ^ b.reg[r])
VEC_MAP(vi32, vi32_shl, (vi32 a, int bits), (reg_i32)((reg_u32)a.reg[r] << bits))
VEC_MAP(vi32, vi32_shr, (vi32 a, int bits), (reg_i32)((reg_u32)a.reg[r] >> bits))
VEC_MAP(vi32, vi32_sar, (vi32 a, int bits), a.reg[r] >> bits)
VEC_MAP(vi32, vi32_min, (vi32 a, vi32 b), reg_min_i32(a.reg[r], b.reg[r]))
VEC_MAP(vi32, vi32_max, (vi32 a, vi32 b), reg_max_i32(a.reg[r], b.reg[r]))

/* Conversions. round goes to nearest even, and its result must fit: clamp first. */
VEC_MAP(vi32, vf32_round, (vf32 a), reg_round(a.reg[r]))
VEC_MAP(vf32, vf32_from_i32, (vi32 a), __builtin_convertvector(a.reg[r], reg_f32))
VEC_MAP(vi32, vf32_bits, (vf32 a), (reg_i32)a.reg[r])
VEC_MAP(vf32, vf32_from_bits, (vi32 a), (reg_f32)a.reg[r])
VEC_MAP(vi32, vf32_magnitude_bits, (vf32 a), (reg_i32)a.reg[r] & GSQ_MAGNITUDE_MASK)

/* Masks. Comparisons with NaN are false. select gives a where the mask is set, else b; keep gives
 * a or zero. */
VEC_MAP(vmask, vf32_less, (vf32 a, vf32 b), reg_less(a.reg[r], b.reg[r]))
VEC_MAP(vmask, vf32_less_equal, (vf32 a, vf32 b), reg_less_equal(a.reg[r], b.reg[r]))
VEC_MAP(vmask, vf32_equal, (vf32 a, vf32 b), reg_equal(a.reg[r], b.reg[r]))
VEC_MAP(vmask, vi32_less, (vi32 a, vi32 b), reg_less_i32(a.reg[r], b.reg[r]))
VEC_MAP(vmask, vi32_equal, (vi32 a, vi32 b), reg_equal_i32(a.reg[r], b.reg[r]))
VEC_MAP(vmask, vmask_and, (vmask a, vmask b), a.reg[r] & b.reg[r])
VEC_MAP(vmask, vmask_or, (vmask a, vmask b), a.reg[r] | b.reg[r])
VEC_MAP(vmask, vmask_not, (vmask a), (reg_mask)~a.reg[r])
VEC_MAP(vf32, vf32_select, (vmask mask, vf32 a, vf32 b),
        reg_select(mask.reg[r], a.reg[r], b.reg[r]))
VEC_MAP(vf32, vf32_keep, (vmask mask, vf32 a), reg_keep(mask.reg[r], a.reg[r]))
VEC_MAP(vi32, vi32_select, (vmask mask, vi32 a, vi32 b),
        (reg_i32)reg_select(mask.reg[r], (reg_f32)a.reg[r], (reg_f32)b.reg[r]))
VEC_MAP(vi32, vi32_keep, (vmask mask, vi32 a), (reg_i32)reg_keep(mask.reg[r], (reg_f32)a.reg[r]))

VEC_INLINE vmask vmask_first(size_t lanes)
{
    return vmask_from_bits((1U << lanes) - 1);
}

VEC_INLINE unsigned vmask_count(vmask mask)
{
    return (unsigned)__builtin_popcount(vmask_bits(mask));
}

VEC_INLINE vf32 vf32_canonical(vf32 a)
{
    return vf32_select(vf32_equal(a, a), a, vf32_from_bits(vi32_splat(GSQ_NAN_BITS)));
}

/* bf16, to nearest even. Make NaNs canonical before narrowing, or they may round to a number. */
VEC_INLINE v16 vf32_to_bf16(vf32 a)
{
    vi32 bits = vf32_bits(a);
    vi32 odd = vi32_and(vi32_shr(bits, 16), vi32_splat(1));
    return vi32_to_u16(vi32_shr(vi32_add(vi32_add(bits, vi32_splat(0x7fff)), odd), 16));
}

VEC_INLINE vf32 vf32_from_bf16(v16 a)
{
    return vf32_from_bits(vi32_shl(vi32_from_u16(a), 16));
}

/* Doubles. */
VEC_INLINE reg_f64 reg_canonical_f64(reg_f64 a)
{
    reg_i64 is_nan = ((reg_i64)a & INT64_MAX) > 0x7ff0000000000000;
    return (reg_f64)(((reg_i64)a & ~is_nan) | (is_nan & GSQ_NAN_BITS_F64));
}

VEC_MAP_F64(vf64_splat, (double x), x - (reg_f64){0})
VEC_MAP_F64(vf64_add, (vf64 a, vf64 b), a.reg[r][h] + b.reg[r][h])
VEC_MAP_F64(vf64_sub, (vf64 a, vf64 b), a.reg[r][h] - b.reg[r][h])
VEC_MAP_F64(vf64_mul, (vf64 a, vf64 b), a.reg[r][h] * b.reg[r][h])
VEC_MAP_F64(vf64_div, (vf64 a, vf64 b), a.reg[r][h] / b.reg[r][h])
VEC_MAP_F64(vf64_canonical, (vf64 a), reg_canonical_f64(a.reg[r][h]))
VEC_MAP_F64(vf64_from_f32, (vf32 a), h ? reg_widen_high(a.reg[r]) : reg_widen_low(a.reg[r]))
VEC_MAP(vf32, vf32_from_f64, (vf64 a), reg_narrow(a.reg[r][0], a.reg[r][1]))

/* Memory, at any alignment: TYPE_load(from) and TYPE_store(to, a) move 16 lanes. TYPE_load_n(from,
 * lanes) and TYPE_store_n(to, a, lanes) touch only the first 0 to 16, and load zeros into the rest.
 */
#define VEC_MEMORY(type, each_part)                                                                \
    VEC_INLINE type type##_load(const void *from)                                                  \
    {                                                                                              \
        type a;                                                                                    \
        each_part(VEC_LOAD_PART);                                                                  \
        return a;                                                                                  \
    }                                                                                              \
    VEC_INLINE void type##_store(void *to, type a)                                                 \
    {                                                                                              \
        each_part(VEC_STORE_PART);                                                                 \
    }                                                                                              \
    VEC_INLINE type type##_load_n(const void *from, size_t lanes)                                  \
    {                                                                                              \
        if (__builtin_expect(lanes >= GSQ_LANES, 1))                                               \
            return type##_load(from);                                                              \
        char padded[sizeof(type)] = {0};                                                           \
        memcpy(padded, from, lanes *(sizeof(type) / GSQ_LANES));                                   \
        return type##_load(padded);                                                                \
    }                                                                                              \
    VEC_INLINE void type##_store_n(void *to, type a, size_t lanes)                                 \
    {                                                                                              \
        if (__builtin_expect(lanes >= GSQ_LANES, 1)) {                                             \
            type##_store(to, a);                                                                   \
            return;                                                                                \
        }                                                                                          \
        char padded[sizeof(type)];                                                                 \
        type##_store(padded, a);                                                                   \
        memcpy(to, padded, lanes *(sizeof(type) / GSQ_LANES));                                     \
    }

/* Register by register and typed: compilers send a memcpy of the whole struct through the stack. */
#define VEC_UNALIGNED(part)                                                                        \
    struct __attribute__((packed, may_alias)) {                                                    \
        __typeof__(part) value;                                                                    \
    }
#define VEC_LOAD_PART(part, index) (part) = ((const VEC_UNALIGNED(part) *)from)[index].value
#define VEC_STORE_PART(part, index) ((VEC_UNALIGNED(part) *)to)[index].value = (part)
#define VEC_PARTS_8(move) move(a, 0)
#define VEC_PARTS_16(move)                                                                         \
    move(a.half[0], 0);                                                                            \
    move(a.half[1], 1)
#define VEC_PARTS_32(move) VEC_EACH(move(a.reg[r], r))
#define VEC_PARTS_64(move) VEC_EACH(move(a.reg[r][0], 2 * r); move(a.reg[r][1], 2 * r + 1))

VEC_MEMORY(v8, VEC_PARTS_8)
VEC_MEMORY(v16, VEC_PARTS_16)
VEC_MEMORY(vf32, VEC_PARTS_32)
VEC_MEMORY(vi32, VEC_PARTS_32)
VEC_MEMORY(vf64, VEC_PARTS_64)

/* Floats that a pass over main memory prefetches ahead. One core's bandwidth is set by the lines
 * that it has in flight, and the hardware's prefetcher stops at the end of each page. */
enum { VEC_MEMORY_AHEAD = 1024 };

/* Asks for array[i]. Kernels look past the end of their range too, since the next call usually goes
 * on from there; that is harmless for a prefetch, but not for a pointer. */
VEC_INLINE void vec_prefetch(const float *array, size_t i)
{
    __builtin_prefetch((const void *)((uintptr_t)array + i * sizeof *array));
}

/* 0, 1, ... 15 */
VEC_INLINE vi32 vi32_iota(void)
{
    static const int32_t index[GSQ_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vi32_load(index);
}

/* Horizontal reductions, in the order of gsq_lane_sum(). Minimum and maximum of floats are defined
 * only without NaN; to catch those, reduce vf32_magnitude_bits() as integers. */
#define VEC_REDUCE(result, name, type, combine)                                                    \
    VEC_INLINE result name(type a)                                                                 \
    {                                                                                              \
        a = combine(a, type##_down(a, 8));                                                         \
        a = combine(a, type##_down(a, 4));                                                         \
        a = combine(a, type##_down(a, 2));                                                         \
        return combine(a, type##_down(a, 1)).reg[0][0];                                            \
    }

/* Lanes `by` to 2 * by - 1 move to the front, for by = 8, 4, 2 or 1; the others are unspecified. */
VEC_INLINE vf32 vf32_down(vf32 a, int by)
{
    VEC_EACH(a.reg[r] =
                 by >= REG_LANES ? a.reg[(r + by / REG_LANES) % VEC_REGS] : reg_down(a.reg[r], by));
    return a;
}

VEC_INLINE vi32 vi32_down(vi32 a, int by)
{
    return vf32_bits(vf32_down(vf32_from_bits(a), by));
}

VEC_REDUCE(float, vf32_sum, vf32, vf32_add)
VEC_REDUCE(float, vf32_smallest, vf32, vf32_min)
VEC_REDUCE(float, vf32_largest, vf32, vf32_max)
VEC_REDUCE(int32_t, vi32_sum, vi32, vi32_add)
VEC_REDUCE(int32_t, vi32_smallest, vi32, vi32_min)
VEC_REDUCE(int32_t, vi32_largest, vi32, vi32_max)

VEC_INLINE double vf64_sum(vf64 a)
{
    double lanes[GSQ_LANES];
    vf64_store(lanes, a);
    return gsq_lane_sum_f64(lanes);
}

#endif
