#!/usr/bin/env bash
# Installs into a staging folder, then builds and runs programs with only what pkg-config gives.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
stage=$work/stage
unset MAKEFLAGS MFLAGS
make -s -C "${top_builddir:?}" install DESTDIR="$stage" >/dev/null

module=$(find "$stage" -name gradsqueeze.pc)
libdir=$stage$(pkg-config --variable=libdir "$module")
includedir=$stage$(pkg-config --variable=includedir "$module")
ask() {
    pkg-config --define-variable=libdir="$libdir" --define-variable=includedir="$includedir" \
        "$@" "$module"
}
read -ra cflags <<<"$(ask --cflags) -Wall -Wextra -pedantic -Werror"
read -ra libs <<<"$(ask --libs) -Wl,-rpath,$libdir"
read -ra static_libs <<<"$(ask --static --libs | sed "s|-lgradsqueeze|$libdir/libgradsqueeze.a|")"
read -ra cc <<<"${BUILD_CC:-cc} ${BUILD_CFLAGS:-}"
source=${top_srcdir:?}/tests/build/consumer.c

# Each header is installed, and stands alone in both languages.
while read -r header; do
    for language in "c -std=c99" "c++ -std=c++11"; do
        "${cc[@]}" -x "${language% *}" "${language#* }" "${cflags[@]}" -fsyntax-only - \
            <<<"#include <$header>"
    done
done < <(cd "$top_srcdir/include" && find gradsqueeze* -name '*.h')

build_and_run() {
    "${cc[@]}" "${cflags[@]}" "$@" -o "$work/consumer"
    "${MPIRUN:-mpirun}" -np 2 "$work/consumer" | grep -Fx "$(ask --modversion): 3 from 2 ranks"
}
[[ -f $libdir/libgradsqueeze.so ]] || libs=("${static_libs[@]}")
build_and_run -std=c99 "$source" "${libs[@]}"
build_and_run -std=c++11 -x c++ "$source" -x none "${libs[@]}"
[[ ! -f $libdir/libgradsqueeze.a ]] || build_and_run -std=c99 "$source" "${static_libs[@]}"

make -s -C "$top_builddir" uninstall DESTDIR="$stage" >/dev/null
if find "$stage" ! -type d | grep .; then
    echo "make uninstall left these behind"
    exit 1
fi
