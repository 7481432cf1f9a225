# shellcheck shell=bash
# Shared by the Python package's test scripts. Source it. PYTHON names the interpreter to try first.

# shellcheck source=tests/dropin/common.sh
source "${top_srcdir:?}/tests/dropin/common.sh"
skip_if_sanitized
# shellcheck disable=SC2034
here=$top_srcdir/tests/python
export GSQ_LIBRARY=${top_builddir:?}/.libs/libgradsqueeze.so PYTHONPATH=$top_srcdir/python
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1
[[ -f $GSQ_LIBRARY ]] || skip "the library is static"

has_modules='import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))'

# find_python MODULE...: sets python to one that has them all.
find_python() {
    for python in ${PYTHON:+"$PYTHON"} /usr/bin/python3 python3; do
        ! "$python" -c "$has_modules" "$@" 2>/dev/null || return 0
    done
    skip "no Python has all of: $*"
}

# use_recent_torch [MODULE...]: sets python to TORCH_PYTHON, which scripts/test installs.
use_recent_torch() {
    python=${TORCH_PYTHON:-}
    [[ $python ]] || skip "TORCH_PYTHON does not name a Python with a recent PyTorch"
    "$python" -c "$has_modules" torch "$@" || skip "$python lacks one of: torch $*"
    # Each rank would compile these large packages anew.
    unset PYTHONDONTWRITEBYTECODE
    export HF_HUB_OFFLINE=1 GLOO_SOCKET_IFNAME=lo
}

# Whether mpi4py uses the MPI of this build.
same_mpi() {
    [[ $("$python" -c 'import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.get_vendor()[0].lower().replace(" ", ""))') == "${MPI_KIND:?}" ]]
}

# run_cases RANKS FILE
run_cases() {
    job 0 -np "$1" "$python" "$here/$2"
    printed '^all cases passed$' 1
    echo "$output"
}
