#!/usr/bin/env bash
# The hook for PyTorch's DistributedDataParallel.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
find_python mpi4py numpy torch
same_mpi || skip "mpi4py uses another MPI"

run_cases 2 hook_cases.py
run_cases 4 group_cases.py

# The example starts near chance and learns, with under a third of the bytes.
job 0 -np 2 "$python" "$top_srcdir/examples/pytorch/train.py"
printed '^accuracy: [12]?[0-9]% before, (9[0-9]|100)% after' 1
awk '$1 == "sent:" { saved = $2 > 0 && 3 * $2 < $7 } END { exit !saved }' <<<"$output" ||
    fail "the example saved too few bytes"

launch fails env -u WORLD_SIZE SLURM_STEP_NUM_TASKS=2 "$python" -c 'import gradsqueeze.torch as t; t.init_process_group()'
printed 'MPIError: SLURM_STEP_NUM_TASKS is 2, but MPI has only this process.*srun'
