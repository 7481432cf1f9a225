#!/usr/bin/env bash
# Runs tests that print numbers in a locale with a decimal comma, built here since few machines have one.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
printf '%s\n' LC_NUMERIC 'decimal_point ","' 'thousands_sep "."' 'grouping 3' 'END LC_NUMERIC' \
    >"$work/source"
printf '%s\n' '<code_set_name> ANSI_X3.4-1968' CHARMAP '<U0000>..<U007F> \x00' 'END CHARMAP' \
    >"$work/charmap"
# It warns of the categories left out, and so fails even when it works.
localedef -c -i "$work/source" -f "$work/charmap" "$work/comma" 2>/dev/null || true
[[ -f $work/comma/LC_NUMERIC ]] || exit 77
comma=(env -u LC_ALL LANG=C LOCPATH="$work" LC_NUMERIC=comma "GSQ_TEST_DECIMAL_POINT=,")
"${comma[@]}" "${top_builddir:?}/tests/options/values"
statistics=$top_builddir/tests/observe/observe_mpi # needs MPI and Jansson
[[ ! -x $statistics ]] || CK_RUN_CASE=json "${comma[@]}" "${MPIRUN:-mpirun}" -np 2 "$statistics"
