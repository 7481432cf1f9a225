#!/usr/bin/env bash
# python -m gradsqueeze.quant, from a tiny model to one that transformers loads. scripts/test
# installs releases that work with the system's PyTorch; PYTHON may name a Python with later ones.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
PYTHON=${PYTHON:-${top_builddir:?}/transformers-venv/bin/python}
find_python torch transformers compressed_tensors

# Each rank would compile transformers anew.
unset PYTHONDONTWRITEBYTECODE
export HF_HUB_OFFLINE=1 GLOO_SOCKET_IFNAME=lo
if same_mpi 2>/dev/null; then
    export QUANT_MPIRUN=${MPIRUN:-mpirun}
fi
"$python" "$here/quant_model_cases.py"
