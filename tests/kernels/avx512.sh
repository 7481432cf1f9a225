#!/usr/bin/env bash
# Compares the AVX-512 kernels with scalar on a CPU that lacks them, through SIMDe.
# shellcheck source=tests/kernels/foreign.sh
source "${top_srcdir:?}/tests/kernels/foreign.sh"

! grep -qsw avx512vl /proc/cpuinfo || skip "tests/kernels/compare covers AVX-512 on this CPU"
grep -qsw avx2 /proc/cpuinfo || skip "the emulation needs AVX2"
gcc -E -x c - <<<'#include <simde/simde-common.h>' >/dev/null 2>&1 || skip "gcc or SIMDe is missing"

build_cases gcc -mavx2 -mfma -mf16c -Wno-psabi -Itests/kernels/simde \
    -DGSQ_HAVE_AVX512 -DGSQ_VEC_AVX512
"$scratch/cases"
