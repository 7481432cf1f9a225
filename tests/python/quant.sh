#!/usr/bin/env bash
# gradsqueeze.quant on arrays and in training.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
find_python numpy torch

"$python" "$here/quant_cases.py"
