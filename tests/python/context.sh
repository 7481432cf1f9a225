#!/usr/bin/env bash
# The binding on numpy arrays, and how a program ends. With another MPI than mpi4py's, the refusal.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
find_python mpi4py numpy

create='import gradsqueeze; gradsqueeze.Context()'
launch fails env GSQ_LIBRARY="$work/absent.so" "$python" -c "$create"
printed 'cannot load the C library: .*absent.so'

if ! same_mpi; then
    launch 1 "$python" -c "$create"
    printed 'MPIError: mpi4py uses (Open MPI|MPICH).*, but gradsqueeze was built for (Open MPI|MPICH)'
    exit
fi

run_cases 3 context_cases.py
# The mock driver needs a C++ compiler.
[[ ! -f $top_builddir/tests/gpu/mock/libcuda.so.1 ]] || run_cases 2 mock_gpu_cases.py

for way in plainly finalize handled one-closes one-leaves; do
    job 0 -np 2 "$python" "$here/leave.py" "$way"
    printed ' pending$' 1 # the summary, so the context was closed
done
printed '^heard: .*gsq_destroy'
job fails -np 2 "$python" "$here/leave.py" one-raises
printed "ArgumentError: .*'only here'"
printed 'Segmentation|Signal:' 0
