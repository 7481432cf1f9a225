#!/usr/bin/env bash
# Builds the example plug-in against the installed headers alone, and uses it with and without MPI.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset MAKEFLAGS MFLAGS
make -s -C "${top_builddir:?}" install-includeHEADERS install-pkgincludeHEADERS \
    includedir="$work/include" >/dev/null

read -ra cc <<<"${BUILD_CC:-cc} ${BUILD_CFLAGS:-} -std=c99 -Wall -Wextra -pedantic -Werror"
cc+=(-I"$work/include")
"${cc[@]}" -shared -fPIC "${top_srcdir:?}/examples/plugin/example_codecs.c" -o "$work/codecs.so"
"${cc[@]}" -fsyntax-only "$top_srcdir/tests/message/user.c"

"$top_builddir/tests/message/user" "plugin=$work/codecs.so, terngrad, block=10" | grep -Fx "terngrad: 0 wrong"
for codec in terngrad "randomk, ratio=5%"; do
    "${MPIRUN:-mpirun}" -np 3 "$top_builddir/tests/codecs/plugin_user" "plugin=$work/codecs.so, $codec"
done
