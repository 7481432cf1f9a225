# shellcheck shell=bash
# Shared by the tests that build the comparison cases for an instruction set this CPU may lack.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

skip() {
    echo "skipped: $1"
    exit 77
}

# build_cases COMPILER [FLAG...] makes $scratch/cases.
build_cases() {
    local sources source objects=() cache=()
    read -ra sources <"${top_builddir:?}/tests/kernels/sources.txt"
    if command -v ccache >/dev/null; then cache=(ccache); fi
    cd "${top_srcdir:?}"
    for source in "${sources[@]}"; do
        [[ $source == *.c ]] || continue
        objects+=("$scratch/${source//\//_}.o")
        "${cache[@]}" "$@" -std=c11 -ffp-contract=off -Og -D_GNU_SOURCE -DGSQ_VEC_QUICK_BUILD \
            -Iinclude -Isrc -Itests -c "$source" -o "${objects[-1]}"
    done
    "$1" -static "${objects[@]}" -lm -o "$scratch/cases"
}
