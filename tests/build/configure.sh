#!/usr/bin/env bash
# configure refuses what it cannot build with, and says what to do.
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
refuses "libhwloc-dev" MPICC="${MPICC:-mpicc}" PKG_CONFIG_LIBDIR="$work" PKG_CONFIG_PATH=
