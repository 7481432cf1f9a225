#!/usr/bin/env bash
# report=only under PyTorch's DistributedDataParallel, and statistics for other tools.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
find_python numpy torch

# With 3 ranks, a division by their number and a product with its inverse round differently.
torchrun_cases 3 report_cases.py
printed '^# gradsqueeze, report=only: 3 ranks, steps timed: 13$' 1
printed 'has no report: a rank that has joined' 1
printed 'has no report: it needs 4 steps, .* saw 2$' 1
printed 'Traceback' 0
# Those that a short run left to the exit.
printed '^# gradsqueeze, report=only: 3 ranks, steps timed: 1$' 4
printed '^# (Use the options|Compression would not help)' 5
