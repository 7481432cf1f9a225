#!/usr/bin/env bash
# GPU buffers under the drop-in: on the mock driver or, with GSQ_TEST_GPU=real, on a GPU.
set -euo pipefail
# shellcheck source=tests/dropin/common.sh
source "${top_srcdir:?}/tests/dropin/common.sh"
export GSQ_DROPIN_CUDA_AWARE=0
tiny=$top_builddir/tests/dropin/gpu_tiny

cases() { # cases TAG RANKS OPTIONS
    CK_INCLUDE_TAGS=$1 job 0 -np "$2" env GSQ_DROPIN_OPTIONS="$3" "$top_builddir/tests/dropin/gpu"
    printed '^100%: Checks: [1-9]'
}

cases int8 3 int8
# Not onebit, whose fallback codec draws other rotations on each of the twins.
cases gradients 2 'int4, period=1; matrix: powersgd'
printed '/6000/1\.0: int4$'
printed 'matrix: powersgd$'
cases unchanged 2 'rot1, report=only'
printed 'It would have compressed'
cases unchanged 2 'fp16, feedback=on, period=1, max_state=1k'
printed 'refused by the library'

# The wait for the program's stream is what makes those pass.
if [[ ${GSQ_TEST_GPU:-} != real ]]; then
    MOCK_CUDA_NO_WAITS=caller CK_INCLUDE_TAGS=gradients job fails -np 2 "$top_builddir/tests/dropin/gpu"
    printed '6000 elements, layout 3$'
fi

job 0 -np 2 "$run" "$tiny"
printed '^right' 2
printed 'Compressed 1 calls'
printed 'MPI_Iallreduce of GPU memory waits for the other ranks' 2
GSQ_DROPIN_CUDA_AWARE=1 job 0 -np 2 "$run" "$tiny" aware
printed '^right' 2
printed 'Compressed 1 calls'
GSQ_DROPIN_CUDA_AWARE=yes launch 1 "$run" "$tiny"
printed "GSQ_DROPIN_CUDA_AWARE must be 0 or 1, not 'yes'"
