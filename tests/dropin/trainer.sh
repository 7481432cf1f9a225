#!/usr/bin/env bash
# The plain-MPI trainer learns as well under the drop-in, and not a bit changes if it averages weights.
set -euo pipefail
# shellcheck source=tests/dropin/common.sh
source "${top_srcdir:?}/tests/dropin/common.sh"

[[ -d /usr/share/datasets/fashion-mnist ]] || skip "dataset-fashion-mnist is not installed"
trainer=("$top_builddir/examples/mnist/train_plain" --stop-after 60)

job 0 -np 2 "$run" -o onebit "${trainer[@]}"
printed ' [34][0-9] .*world/401408/1\.[01]: onebit$'
printed '^accuracy +(7[3-9]|8[0-9])\.'

job 0 -np 2 "${trainer[@]}" --average-weights
checksum=$(grep -o '^weights .*[0-9a-f] ' <<<"$output")
job 0 -np 2 "$run" -o onebit "${trainer[@]}" --average-weights
printed "$checksum"
printed 'Nothing was compressed'
