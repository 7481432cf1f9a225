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

# The other MPI's launcher, in front of a program that has taken the drop-in's MPI.
launch fails "mpirun.$other" -np 2 "$run" "$top_builddir/tests/dropin/tiny"
printed 'is 2, but MPI has only this process: the launcher belongs to another MPI'
printed training 0

# Only its symbols show an MPI that is linked statically.
echo 'int PMPI_Comm_rank(void) { return 0; } int main(void) { return 0; }' |
    "${BUILD_CC:-cc}" -x c - -o "$work/static"
launch 125 "$run" "$work/static"
printed 'has MPI linked in statically'

# Open MPI 5 beside 4, in miniature: a program that names only a Fortran library, which needs a
# newer libmpi of the same name than the drop-in's. The real one gives it the rest.
if [[ $MPI_KIND == openmpi ]]; then
    own=$(ldd "$top_builddir/.libs/libgradsqueeze-mpi.so" | awk '$1 ~ /^libmpi.so/ { print $3 }')
    shared=("${BUILD_CC:-cc}" -shared -fPIC -x c - -x none "-Wl,-rpath,$work")
    "${shared[@]}" -Wl,-soname,"$own" -o "$work/real.so" </dev/null
    echo 'int newer;' | "${shared[@]}" "-Wl,-soname,${own##*/},--no-as-needed" "$work/real.so" \
        -o "$work/${own##*/}"
    echo 'extern int newer; int binding(void) { return newer; }' |
        "${shared[@]}" "$work/${own##*/}" -o "$work/libmpi_mpifh.so"
    echo 'int binding(void); int main(void) { return binding(); }' |
        "${BUILD_CC:-cc}" -x c - -L"$work" -lmpi_mpifh "-Wl,-rpath,$work" -o "$work/newer"
    launch 127 env LD_PRELOAD="$top_builddir/.libs/libgradsqueeze-mpi.so" "$work/newer"
    launch 0 "$run" "$work/newer"
fi
