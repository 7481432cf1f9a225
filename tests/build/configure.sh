#!/usr/bin/env bash
# configure refuses what it cannot build with, and says what to do. It understands other wrappers.
set -euo pipefail

[[ ! -f ${top_srcdir:?}/config.status ]] || exit 77 # an in-tree build forbids a second one
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

refuses() { # refuses WORDS CONFIGURE-ARGUMENT...
    if "$top_srcdir/configure" --cache-file=/dev/null "${@:2}" >/dev/null 2>errors; then
        echo "configure accepted ${*:2}"
        exit 1
    fi
    cat errors
    grep -qF -- "$1" errors
}

refuses "-Ofast would let ranks" CFLAGS="-g -Ofast"
refuses "Set MPICC" MPICC="$work/mpicc"

# A wrapper that quotes its folders, as Intel MPI's does, and whose library the loader cannot find, as
# with conda's MPICH. configure gets past MPI, and stops only at the next library.
mkdir lib
${BUILD_CC:-cc} -shared -x c - -o lib/libextra.so <<<'int extra;'
flags=$("${MPICC:-mpicc}" -show | tr -d '"' | sed -E 's/ (-[IL])([^ ]+)/ \1"\2"/g')
echo "$flags -L\"$work/lib\" -Wl,--no-as-needed -lextra" >shown
printf '#!/bin/sh\ncat "%s/shown"\n' "$work" >quoting
chmod +x quoting
refuses "libhwloc-dev" MPICC="$work/quoting" PKG_CONFIG_LIBDIR="$work" PKG_CONFIG_PATH=
[[ $(grep -cE "^(MPI_)?LIBS=.* -Wl,-rpath,$work/lib" config.log) == 2 ]]
