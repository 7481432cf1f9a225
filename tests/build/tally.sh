#!/usr/bin/env bash
# The count that scripts/test prints is true, also when tests crash, hang or never start.
set -euo pipefail
# shellcheck source=scripts/lib/tally.sh
source "${top_srcdir:?}/scripts/lib/tally.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

counts() { # counts EXPECTED TEST RESULT [LOG LINE...]
    touch "$work/$2"
    echo ":test-result: $3" >"$work/$2.trs"
    printf '%s\n' "${@:4}" >"$work/$2.log"
    diff <(echo "$1") <(tally "$work" "$2")
}

good="100%: Checks: 7, Failures: 0, Errors: 0"
counts "7 0 0" unit PASS "$good"
counts "4 3 0" broken FAIL "57%: Checks: 7, Failures: 2, Errors: 1"
counts "0 1 0" crashed FAIL "Segmentation fault"
counts "7 0 0" twice_mpi PASS "$good" "$good"
counts "0 1 0" hung_mpi FAIL "$good" "# 3 ranks"
counts "1 0 0" script.sh PASS "$good"
counts "0 0 1" skipped.sh SKIP
diff <(echo "11 4 1") <(tally "$work" unit broken skipped.sh never_built)
