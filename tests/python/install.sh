#!/usr/bin/env bash
# pip installs the package from a source package, compiling the library, from a git URL, and from
# the binary wheel.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
find_python mpi4py numpy torch pip setuptools wheel
same_mpi || skip "mpi4py uses another MPI"
command -v git >/dev/null || skip "git was not found"

finished=$GSQ_LIBRARY
unset GSQ_LIBRARY PYTHONPATH MAKEFLAGS
export NVCC=no CFLAGS=-O0 CPPFLAGS=-DGSQ_VEC_QUICK_BUILD
cd "$work"

# install_and_use FOLDER SOURCE
install_and_use() {
    "$python" -m pip -q install --no-index --no-deps --no-build-isolation \
        --no-cache-dir --target "$1" "$2"
    [[ -f $1/gradsqueeze/py.typed ]] || fail "py.typed was not installed"
    cmp "$top_srcdir/LICENSE" "$(find "$1"/gradsqueeze-*.dist-info -name LICENSE)" ||
        fail "the licence was not installed"
    job 0 -np 2 env -u GSQ_LIBRARY PYTHONPATH="$work/$1" "$python" -c 'import gradsqueeze, numpy
values = numpy.ones(5000)
gradsqueeze.Context().allreduce("w", values)
assert numpy.allclose(values, 2)
print(open("/proc/self/maps").read())'
    printed "/$1/gradsqueeze/libgradsqueeze.so"
    launch 0 env -u GSQ_LIBRARY PYTHONPATH="$work/$1" "$python" -c 'from gradsqueeze import quant
assert quant.quantize([2.0, 254.0]).codes.tolist() == [1, 127]
print(open("/proc/self/maps").read())'
    printed "/$1/gradsqueeze/libgradsqueeze-core.so"
}

check_wheel() {
    launch 0 env GSQ_LIBRARY="${finished%/*}/libgradsqueeze-core.so" WHEEL_TOOLS="${TORCH_PYTHON%/*}" \
        tree/scripts/wheel wheels
    "$python" -m pip -q install --no-index --no-deps --target from-wheel \
        wheels/gradsqueeze-*-py3-none-manylinux*.whl
    ! grep '^Requires-Dist: mpi4py' from-wheel/*.dist-info/METADATA | grep -v extra || fail "the wheel needs mpi4py"
    grep -rqi inria from-wheel/*.dist-info/licenses/libhwloc* || fail "hwloc's licence is missing"
    grep -rq 'Yann Collet' from-wheel/*.dist-info/licenses/libxxhash* || fail "xxHash's licence is missing"

    launch 0 ldd from-wheel/gradsqueeze/lib*.so
    printed 'libmpi|not found' 0
    printed 'lib(hwloc|xxhash).* => .*/gradsqueeze.libs/' 2
    launch 0 env PYTHONPATH="$work/from-wheel" GLOO_SOCKET_IFNAME=lo \
        "$python" -m gradsqueeze -o int8 "$here/enable_cases.py"
    printed '^all cases passed$' 1
}

# A copy, since setuptools writes beside its sources.
make -s -C "$top_builddir" distdir distdir="$(realpath --relative-to="$top_builddir" "$work")/tree"
git -C tree init -q
git -C tree add .
git -C tree -c user.name=test -c user.email=test@example.org commit -q -m Sources
GSQ_LIBRARY=$finished install_and_use from-git "git+file://$work/tree"
grep -q '^Requires-Dist: mpi4py' from-git/*.dist-info/METADATA || fail "a build with MPI lacks mpi4py"

# The recent PyTorch's environment has auditwheel.
if [[ ${TORCH_PYTHON:-} && -x ${TORCH_PYTHON%/*}/auditwheel ]] && dpkg-query -W uthash-dev &>/dev/null; then
    check_wheel
else
    echo "The wheel is left out: it needs auditwheel beside TORCH_PYTHON, and Debian's packages"
fi

launch 0 env -C tree/python "$python" -c 'from setuptools import build_meta
build_meta.build_sdist("../..")'
rm -rf tree
install_and_use from-source gradsqueeze-*.tar.gz
