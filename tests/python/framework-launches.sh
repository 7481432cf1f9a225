#!/usr/bin/env bash
# Lightning starts its own ranks, and mpirun starts Trainer on two hosts.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
use_recent_torch transformers accelerate lightning
launch_seconds=280 # the first launch compiles the frameworks' modules

launch 0 "$python" -m gradsqueeze -o int8 "$here/framework_launches.py" lightning "$work/alone"
printed '^compressed on rank [01]$' 2
printed 'no model was registered' 0

two_hosts=("$top_srcdir/scripts/shaped-run" -H 2 -r none)
if same_mpi 2>/dev/null && "${two_hosts[@]}" true &>/dev/null; then
    launch 0 env GLOO_SOCKET_IFNAME=eth0 "${two_hosts[@]}" \
        "$python" "$here/framework_launches.py" trainer "$work/hosts"
    printed '^compressed on rank [01]$' 2
else
    echo "Trainer on two hosts is left out: it needs mpi4py, Open MPI and network namespaces"
fi
