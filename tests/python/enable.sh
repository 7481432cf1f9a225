#!/usr/bin/env bash
# python -m gradsqueeze and enable(), with the system's PyTorch.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
find_python numpy torch
"$python" "$here/command_cases.py"

# The parent only spawns the ranks. It must hear that they have a model, and remove their mark.
mkdir "$work/tmp"
launch 0 env TMPDIR="$work/tmp" GLOO_SOCKET_IFNAME=lo "$python" -m gradsqueeze -o int8 "$here/enable_cases.py"
printed '^all cases passed$' 1
printed 'no model was registered' 0
! compgen -G "$work/tmp/gradsqueeze-*" || fail "the mark is left"
echo "$output"

# A model from before enable() stays as it is.
launch 0 env GLOO_SOCKET_IFNAME=lo "$python" -c 'import sys, torch, gradsqueeze.torch
torch.distributed.init_process_group("gloo", "file://" + sys.argv[1], rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
gradsqueeze.torch.enable("no such codec")
model(torch.ones(1)).backward()' "$work/store"
printed 'gradsqueeze' 1
printed '^gradsqueeze: no model was registered' 1
