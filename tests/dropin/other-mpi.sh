#!/usr/bin/env bash
# A program that was built for another MPI is stopped with a message.
set -euo pipefail
# shellcheck source=tests/dropin/common.sh
source "${top_srcdir:?}/tests/dropin/common.sh"
skip_if_sanitized

[[ ${MPI_KIND:?} == mpich ]] && other=openmpi || other=mpich
command -v "mpicc.$other" >/dev/null || skip "mpicc.$other was not found"
"mpicc.$other" "$here/tiny.c" -o "$work/tiny"
launch 1 "$run" "$work/tiny"
printed 'this program uses another MPI, /.*libmpi'

"mpifort.$other" -cpp -DBINDING=3 "$here/sums.f90" -o "$work/fortran"
launch 1 "$run" "$work/fortran"
printed 'this program uses another MPI'
