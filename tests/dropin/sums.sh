#!/usr/bin/env bash
# Runs the cases of tests/dropin/preloaded under gsq-run, each with the options that it needs.
set -euo pipefail
# shellcheck source=tests/dropin/common.sh
source "${top_srcdir:?}/tests/dropin/common.sh"

cases() { # cases TAG RANKS OPTIONS
    CK_INCLUDE_TAGS=$1 job 0 -np "$2" "$run" -o "$3" "$top_builddir/tests/dropin/preloaded"
    printed '^100%: Checks: [1-9]'
}

cases int8 3 int8
printed 'world/6000/any: int8$'
printed 'comm0\.1/6000/any: exact, nearly parallel'
printed 'comm0\.2/6000/any: exact, alike on all ranks'
printed 'comm0\.[0-9]+/6000/any: int8$'
printed '^gradsqueeze' 0

cases assumed 2 'assume=gradients, report=off'
printed 'gradsqueeze' 0

cases topk 2 'topk, ratio=10%, min_size=100
    hinted.*: powersgd, rank=1; exact: none; *.bias: none'
printed 'matched the glob' 0
printed '/6000/1\.3: topk$'
printed '/6000/any: int8, standing in'
printed '\(all others\): rot2, standing in'
cases rollback 2 'onebit, period=3, rollback=step'
printed '/6000/1\.2: onebit$'
cases clipping 2 'int4, scale=percentile, percentile=50'
printed 'int8, standing in'

cases rotated 3 rot1
printed 'world/6000/any: rot1$'
printed 'standing in|exact' 0
for pair in 'onebit rot1' 'topk rot05' 'rot1,feedback=on rot1'; do
    cases shuffled 2 "${pair% *}"
    printed " 200 .*world/5999/any: ${pair#* }, standing in"
done

cases unchanged 3 "onebit, report=only, report_file=$work/report.json"
printed 'Estimated gain: .* speed-up of [0-9]'
! command -v python3 >/dev/null || python3 "$here/check_report.py" "$work/report.json" <<<"$output" ||
    fail "the JSON differs from the table"
job fails -np 2 "$run" -o "report_file=$work/no/folder" "$top_builddir/tests/dropin/preloaded"
printed "cannot write the report_file '.*/no/folder'" 1
cases unchanged 2 'onebit; */6000/*: none'
printed 'excluded by the options'
printed 'Nothing was compressed'

cases feedback 2 'onebit, max_state=1k'
printed 'is summed exactly: .*max_state' 1
for codec in int4 onebit 'dgc, ratio=10%, warmup=10' 'powersgd, rank=8' adaptive auto; do
    cases feedback 2 "$codec"
    printed "world/6000/1\.0: "
    [[ $codec != dgc* ]] || printed 'rot4, standing in' # as precise as its warm-up
done
