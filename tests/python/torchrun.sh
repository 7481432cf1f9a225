#!/usr/bin/env bash
# The hook on PyTorch's process group, without MPI.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
find_python numpy torch

torchrun_cases 3 torchrun_cases.py
launch 0 env GSQ_LIBRARY="$top_builddir/.libs/libgradsqueeze-core.so" "$python" "$here/ending_cases.py" "$work"
echo "$output"
