#!/usr/bin/env bash
# gsq-info and gsq-bench with a GPU: the mock driver's or, with GSQ_TEST_GPU=real, a real one.
set -euo pipefail
# shellcheck source=tests/dropin/common.sh
source "${top_srcdir:?}/tests/dropin/common.sh"
info=$top_builddir/gsq-info
bench=(-np 2 "$top_builddir/gsq-bench" --gpu --repeats 1 --warmup 1)

# A driver without functions, like the toolkit's stub.
"${BUILD_CC:-cc}" -shared -x c /dev/null -o "$work/libcuda.so.1"
LD_LIBRARY_PATH=$work:${LD_LIBRARY_PATH:-} launch 0 "$info"
printed '^  GPU: none usable: the CUDA driver is a stub'
LD_LIBRARY_PATH=$work:${LD_LIBRARY_PATH:-} job 2 "${bench[@]}"
printed '^gsq-bench: --gpu: rank 0: the CUDA driver is a stub' 1

[[ ${GSQ_TEST_GPU:-} == real ]] ||
    export LD_LIBRARY_PATH=$top_builddir/tests/gpu/mock${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
launch 0 "$info"
if [[ ${NVCC:?} == no ]]; then
    printed '^GPU kernels: not built'
    printed '^  GPU 0: .+, usable only through host memory: .*no nvcc'
else
    printed '^GPU kernels: built'
    printed '^  GPU 0: .+, usable: the kernels pass their known-answer test'
fi

job 0 "${bench[@]}" --tensors 2x70000 --overlap --max-error 0.02 int8 'topk, ratio=100%'
printed '^# tensors on the GPU \(.+\); the plain sums copy to pinned host memory and back'
printed ' ok  (MPI_Allreduce|plain ring|int8|topk.*)$' 4
printed '^#   2 of 2 tensors were staged' "$([[ $NVCC == no ]] && echo 2 || echo 1)"

job 1 "${bench[@]}" --count 140000 --baseline none --json 'int8, clip=0.0001'
printed '"gpu": "[^"]+"'
printed '"failure": "one spike'
