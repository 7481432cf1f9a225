#!/usr/bin/env bash
# The shared library exports exactly the functions that the public headers declare, and the static
# one defines nothing that could clash with a program's names.
set -euo pipefail

libraries=${top_builddir:?}/.libs

# gsq_plugin_codec is for plug-ins to define.
declared() {
    cat "${top_srcdir:?}"/include/*.h "$top_srcdir"/include/gradsqueeze/*.h | grep -v '^ *#' |
        tr '\n' ' ' | grep -o 'GSQ_API [^(;]*(' | grep -o 'gsq_[a-z0-9_]*($' | tr -d '(' |
        grep -vx gsq_plugin_codec | sort -u
}

# Names that start with an underscore are the toolchain's.
defined() {
    nm --defined-only --extern-only "$@" | awk 'NF == 3 && $3 !~ /^_/ { print $3 }' | sort -u
}

if [[ -f $libraries/libgradsqueeze.so ]]; then
    echo "declared (<) and exported (>):"
    diff <(declared) <(defined -D "$libraries/libgradsqueeze.so")
fi

names=$(defined "$libraries/libgsq.a")
grep -qx gsq_strerror <<<"$names"
if grep -v '^gsq_' <<<"$names"; then
    echo "these global names lack the prefix gsq_"
    exit 1
fi
