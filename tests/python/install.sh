#!/usr/bin/env bash
# pip installs the package from a source package, compiling the library, and from a git URL.
set -euo pipefail
# shellcheck source=tests/python/common.sh
source "${top_srcdir:?}/tests/python/common.sh"
find_python mpi4py numpy pip setuptools wheel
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

# A copy, since setuptools writes beside its sources.
make -s -C "$top_builddir" distdir distdir="$(realpath --relative-to="$top_builddir" "$work")/tree"
git -C tree init -q
git -C tree add .
git -C tree -c user.name=test -c user.email=test@example.org commit -q -m Sources
GSQ_LIBRARY=$finished install_and_use from-git "git+file://$work/tree"

launch 0 env -C tree/python "$python" -c 'from setuptools import build_meta
build_meta.build_sdist("../..")'
rm -rf tree
install_and_use from-source gradsqueeze-*.tar.gz
