#!/usr/bin/env bash
# The binary interface is compatible with the last release's, and the check of that can fail.
set -euo pipefail

# The baseline is of the drop-in for Open MPI, with 64-bit pointers.
[[ -f ${top_builddir:?}/.libs/libgradsqueeze-mpi.so && ${MPI_KIND:-} == openmpi &&
    $(getconf LONG_BIT) == 64 ]] && command -v abidiff >/dev/null || exit 77
"${top_srcdir:?}/scripts/abi" check "$top_builddir"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

expect() { # expect passes|WORDS-OF-THE-REPORT ARGUMENT...
    local report status=0
    report=$("$top_srcdir/scripts/abi" check "${@:2}" 2>&1) || status=$?
    if [[ $1 == passes ]]; then
        ((status == 0)) && return
    elif [[ $status != 0 && $report == *"$1"*incompatibly* ]]; then
        return
    fi
    printf '%s\n' "expected: $1" "$report"
    return 1
}

headers() { # headers EXPECTED SED-SCRIPT
    echo "headers: $2"
    rm -rf include
    cp -R --no-preserve=mode "$top_srcdir/include" .
    sed -i "$2" include/*.h include/*/*.h
    ! diff -rq "$top_srcdir/include" include >/dev/null || return
    expect "$1" "$top_builddir" --include include
}

append='s/^} gsq_stats;/int more; &/'
headers passes "$append; s/GSQ_BF16 }/GSQ_BF16, GSQ_NEW }/; s/^GSQ_API.*gsq_version/GSQ_API int gsq_new(void); &/"
headers input_bytes "$append; s/uint64_t tensors; /uint32_t tensors; int wedge[2];/"
headers gsq_metrics 's/double mse, max_error;/double max_error, mse;/'
headers gsq_tensor 's/^} gsq_tensor;/int more; &/'
headers gsq_linear_tile 's/size_t stride;//'
headers GSQ_MEAN 's/GSQ_SUM, GSQ_MEAN/GSQ_MEAN, GSQ_SUM/'
headers gsq_set_loss_scale 's/\*ctx, double scale/*ctx, float scale/'

library() { # library EXPECTED SONAME SED-SCRIPT: a library of empty functions stands in
    echo "library: $2 $3"
    nm -D --defined-only "$built" | sed -n 's/.* T \(gsq_.*\)/void \1(void) {}/p' | sed "$3" |
        gcc -shared -x c - -Wl,-soname,"$2" -o .libs/libgradsqueeze.so
    expect "$1" .
}

built=$top_builddir/.libs/libgradsqueeze.so
mkdir .libs
ln -s "$top_builddir"/.libs/libgradsqueeze-{core,mpi}.so .libs
soname=$(objdump -p "$built" | awk '$1 == "SONAME" { print $2 }')
library passes "$soname" '1i void gsq_new(void) {}'
library gsq_wait "$soname" '/gsq_wait/d'
library SONAME "${soname}1" ''
