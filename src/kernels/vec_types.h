/* The types of kernels/vec.h, for the VEC_REGS that an instruction set's header has chosen.
 * Registers are GCC and Clang vector types, so C's operators work on them lane by lane. */
#ifndef GSQ_KERNELS_VEC_TYPES_H
#define GSQ_KERNELS_VEC_TYPES_H

#include "kernels/lane.h"

#ifdef GSQ_VEC_QUICK_BUILD /* for emulators, where only the answers matter */
#define VEC_INLINE static inline
#else
#define VEC_INLINE static inline __attribute__((always_inline, unused))
#endif

/* Runs a statement with the constant r. Unlike a loop, this lets vectors live in registers. */
#define VEC_AT(index, statement)                                                                   \
    {                                                                                              \
        enum { r = (index) };                                                                      \
        statement;                                                                                 \
    }

enum { REG_LANES = GSQ_LANES / VEC_REGS };

typedef float reg_f32 __attribute__((vector_size(4 * REG_LANES)));
typedef int32_t reg_i32 __attribute__((vector_size(4 * REG_LANES)));
typedef uint32_t reg_u32 __attribute__((vector_size(4 * REG_LANES)));
typedef double reg_f64 __attribute__((vector_size(4 * REG_LANES)));
typedef int64_t reg_i64 __attribute__((vector_size(4 * REG_LANES)));

#ifdef VEC_MASK_REGISTERS
typedef uint16_t reg_mask;
#else
typedef reg_i32 reg_mask; /* all ones or all zeros in each lane */

VEC_INLINE reg_mask reg_less(reg_f32 a, reg_f32 b)
{
    return a < b;
}

VEC_INLINE reg_mask reg_less_equal(reg_f32 a, reg_f32 b)
{
    return a <= b;
}

VEC_INLINE reg_mask reg_equal(reg_f32 a, reg_f32 b)
{
    return a == b;
}

VEC_INLINE reg_mask reg_less_i32(reg_i32 a, reg_i32 b)
{
    return a < b;
}

VEC_INLINE reg_mask reg_equal_i32(reg_i32 a, reg_i32 b)
{
    return a == b;
}

VEC_INLINE reg_f32 reg_keep(reg_mask mask, reg_f32 a)
{
    return (reg_f32)(mask & (reg_i32)a);
}
#endif

typedef struct {
    reg_f32 reg[VEC_REGS];
} vf32;

typedef struct {
    reg_i32 reg[VEC_REGS];
} vi32;

typedef struct {
    reg_f64 reg[VEC_REGS][2];
} vf64;

typedef struct {
    reg_mask reg[VEC_REGS];
} vmask;

typedef uint8_t v8 __attribute__((vector_size(16)));
typedef uint16_t v16_half __attribute__((vector_size(16)));

typedef struct {
    v16_half half[2];
} v16;

#endif
