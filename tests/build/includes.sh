#!/usr/bin/env bash
# scripts/check-includes passes the project's source, and finds each kind of fault.
set -euo pipefail

check=${top_srcdir:?}/scripts/check-includes
"$check"

# finds MESSAGE FILE TEXT [FILE TEXT]...
finds() {
    local message=$1 tree output
    tree=$(mktemp -d)
    for (( ; $# > 1; )); do
        mkdir -p "$tree/${2%/*}"
        echo "$3" >"$tree/$2"
        shift 2
    done
    if output=$("$check" "$tree" 2>&1) || [[ $output != *"$message"* ]]; then
        echo "expected '$message', but got: $output"
        exit 1
    fi
}

finds "lies above state/" state/a.c '#include "core/b.h"'
finds "must build without it" codecs/a.c '#include <mpi.h>'
finds "a cycle" core/a.c '#include "core/b.h"' core/b.c '#include "core/a.h"'
finds "gsq_x names several types" core/a.h '} gsq_x;' base/b.h 'struct gsq_x {'
finds "has no place" attic/a.c ''
