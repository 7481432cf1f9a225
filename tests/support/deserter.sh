#!/usr/bin/env bash
# An assertion that fails on one rank is printed, and fails the test before its time limit.
set -euo pipefail

status=0
output=$(GSQ_TEST_RANKS=3 GSQ_TEST_TIMEOUT=60 "${top_srcdir:?}/tests/support/run-test" \
    "${top_builddir:?}/tests/support/deserter_mpi" 2>&1) || status=$?
echo "$output"
((status != 0 && status != 124 && status != 137))
grep -q 'rank 2 of 3: .*world_rank != 2' <<<"$output"
