#!/usr/bin/env bash
# The library's own declarations of the CUDA driver match NVIDIA's header, where that is installed.
set -euo pipefail

[[ ${NVCC:-no} != no ]] || exit 77
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# With cuda.h included first, gpu/cuda.h uses its types, so each assignment compares two prototypes.
cat >"$work/check.cpp" <<'CODE'
#include <cuda.h>
#include "gpu/cuda.h"
#define CONSTANT(name, value) static_assert(name == (value), #name);
#define FUNCTION(name, parameters) CUresult(*check_##name) parameters = cu##name;
GSQ_CUDA_CONSTANTS(CONSTANT)
GSQ_CUDA_FUNCTIONS(FUNCTION)
static_assert(sizeof(CUresult) == 4 && sizeof(CUpointer_attribute) == 4, "enums");
static_assert(sizeof(CUstreamCaptureStatus) == 4 && sizeof(CUdevice) == 4, "enums");
static_assert(sizeof(CUstreamCaptureMode) == 4, "enums");
static_assert(sizeof(CUdeviceptr) == 8 && sizeof(CUmemGenericAllocationHandle) == 8, "handles");
static_assert(CU_GET_PROC_ADDRESS_LEGACY_STREAM == 1, "the flag in gpu/driver.c");
CODE
"$NVCC" -I"${top_srcdir:?}/src" -c "$work/check.cpp" -o "$work/check.o"
