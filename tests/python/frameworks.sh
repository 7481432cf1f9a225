#!/usr/bin/env bash
# Unchanged scripts with FSDP2, Trainer, accelerate and Lightning, under torchrun.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
use_recent_torch transformers accelerate lightning
launch_seconds=280 # the first launch compiles the frameworks' modules

torchrun_job 0 2 -m gradsqueeze -o int8 "$here/framework_cases.py" "$work"
printed '^all cases passed$' 1
printed 'no model was registered' 0
grep '^ok ' <<<"$output"
