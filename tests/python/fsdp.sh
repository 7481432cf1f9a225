#!/usr/bin/env bash
# The hook for FSDP2 and HSDP, under torchrun and under mpirun.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
use_recent_torch numpy mpi4py
same_mpi || skip "mpi4py uses another MPI"

torchrun_cases 4 fsdp_cases.py
run_cases 2 fsdp_cases.py
