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

if [[ ${MPI_KIND:?} == openmpi ]]; then
    # The binding with array descriptors, which no released Open MPI has, is imitated.
    "$mpifort" -cpp -DLIBRARY -shared -fPIC -w "$here/descriptors.f90" -o "$work/libbinding.so"
    "$mpifort" -cpp -w "$here/descriptors.f90" "$work/libbinding.so" -o "$work/descriptors"
    job 0 -np 2 "$run" -o 'int8, progress=thread' "$work/descriptors"
    printed 'Compressed 2 calls'
else
    # A binding for integers of 64 bits, as Intel MPI has, must get to write all of them.
    "$mpicc" -shared -fPIC -x c - -o "$work/libwide.so" <<'END'
#include <mpi.h>
void mpi_init_(long long *error) { *error = PMPI_Init(0, 0); }
void mpi_finalize_(long long *error) { *error = PMPI_Finalize(); }
END
    "$mpifort" -fdefault-integer-8 -x f95 -ffree-form - -x none "$work/libwide.so" -o "$work/wide" <<'END'
integer :: started = -1, ended = -1
call MPI_Init(started)
call MPI_Finalize(ended)
if (started /= 0 .or. ended /= 0) error stop 'half of an integer was written'
end
END
    job 0 -np 2 "$run" "$work/wide"
    printed '^# gradsqueeze drop-in, rank 0 of 2'
fi
