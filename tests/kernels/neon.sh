#!/usr/bin/env bash
# Compares the NEON kernels with scalar, cross-compiled and under qemu.
# shellcheck source=tests/kernels/foreign.sh
source "${top_srcdir:?}/tests/kernels/foreign.sh"

[[ $(uname -m) != aarch64 ]] || skip "tests/kernels/compare covers NEON on this CPU"
for tool in aarch64-linux-gnu-gcc qemu-aarch64; do
    command -v "$tool" >/dev/null || skip "$tool is missing"
done

build_cases aarch64-linux-gnu-gcc -Wall -Wextra -DGSQ_HAVE_NEON
qemu-aarch64 "$scratch/cases"
