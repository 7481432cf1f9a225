#!/usr/bin/env bash
# Python loads MPI late, with dlopen.
set -euo pipefail
# shellcheck source=tests/dropin/common.sh
source "${top_srcdir:?}/tests/dropin/common.sh"
skip_if_sanitized

export OPENBLAS_NUM_THREADS=1
probe='import mpi4py, numpy
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.get_vendor()[0].lower().replace(" ", ""))'
for python in python3 /usr/bin/python3; do
    kind=$("$python" -c "$probe" 2>/dev/null) && break
done
[[ $kind ]] || skip "mpi4py and numpy were not found"

if [[ $kind == "${MPI_KIND:?}" ]]; then
    job 0 -np 2 "$run" -o onebit "$python" "$here/fit.py"
    printed ' 1[0-9][0-9] .*/5120/1\.0: onebit$'
    printed 'exact, nearly parallel'
    job 0 -np 2 "$run" -o rot1 "$python" "$here/fit.py"
    printed ' 200 .*/5120/any: rot1$'
else
    launch 1 "$run" "$python" "$here/fit.py"
    printed 'this program uses another MPI'
fi
