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

# torchrun_job STATUS RANKS ARGUMENT...: with the library that has no MPI. Older versions of torchrun
# look at their ranks only every 5 s, and know no way to pick a free port. PyTorch 1.13 on Python 3.11
# cannot parse its own default for redirects, so they are given for a rank that does not exist.
torchrun_job() {
    local port
    port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    launch "$1" env GSQ_LIBRARY="$top_builddir/.libs/libgradsqueeze-core.so" "$python" -m torch.distributed.run \
        --nproc_per_node "$2" --master_addr 127.0.0.1 --master_port "$port" --monitor_interval 0.1 \
        --redirects 9:1 --tee 9:1 "${@:3}"
}

# torchrun_cases RANKS FILE
torchrun_cases() {
    torchrun_job 0 "$1" "$here/$2"
    printed '^all cases passed$' 1
    echo "$output"
}
