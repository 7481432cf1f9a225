#!/usr/bin/env bash
# All three of MPI's Fortran bindings.
set -euo pipefail
# shellcheck source=tests/dropin/common.sh
source "${top_srcdir:?}/tests/dropin/common.sh"
skip_if_sanitized

mpicc=${MPICC:-mpicc}
mpifort=${mpicc/%mpicc/mpifort} && mpifort=${mpifort/mpicc./mpifort.}
{ [[ $mpifort != "$mpicc" ]] && "$mpifort" --version >/dev/null; } || skip "no mpifort beside $mpicc"
for binding in 1 2 3; do
    "$mpifort" -cpp -DBINDING=$binding -fallow-argument-mismatch -w "$here/sums.f90" -o "$work/sums"
    job 0 -np 2 "$run" -o 'int8, progress=thread' "$work/sums"
    printed 'Compressed 3 calls'
done
