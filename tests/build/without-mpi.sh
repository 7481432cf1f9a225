#!/usr/bin/env bash
# The core configures, builds and works where there is no MPI.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Any use of MPI fails: there is no wrapper, and its header is an error.
mkdir no-mpi
echo '#error the core must not include mpi.h' >no-mpi/mpi.h
"${top_srcdir:?}/configure" -q --without-mpi --without-cuda --disable-static --prefix="$work/prefix" \
    --disable-dependency-tracking MPICC=/nonexistent CPPFLAGS="-I$work/no-mpi" CFLAGS=-O0 \
    gsq_skip_kernels='AVX2 AVX512 NEON'
make -s install >/dev/null

export PKG_CONFIG_PATH=$work/prefix/lib/pkgconfig LD_LIBRARY_PATH=$work/prefix/lib
read -ra flags < <(pkg-config --cflags --libs gradsqueeze-core)
cc -Ino-mpi "$top_srcdir/tests/message/user.c" "${flags[@]}" -lm -o user
[[ $(./user "int4, feedback=off") == "int4: 0 wrong" ]]
if ldd user | grep -i libmpi; then
    echo "the core links MPI"
    exit 1
fi
