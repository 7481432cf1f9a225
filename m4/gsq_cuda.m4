# GSQ_CUDA
# --------
# Finds nvcc, and sets have_cuda and the conditional HAVE_NVCC. NVCC=no is --without-cuda, for builds
# that can only set the environment. Nothing of CUDA is linked.
AC_DEFUN([GSQ_CUDA], [
AC_ARG_VAR([NVCC], [the CUDA compiler, or no to build without GPU kernels])
AC_ARG_VAR([NVCCFLAGS], [its flags, which choose the GPUs; the default has machine code for
    compute capability 8.x and 9.0, and PTX for all from 7.5 on])
AC_ARG_WITH([cuda], [AS_HELP_STRING([--without-cuda], [do without GPU kernels])], [], [with_cuda=auto])
AS_IF([test "$with_cuda" = no], [NVCC=no])
AS_IF([test -z "$NVCC"],
    [AC_PATH_PROG([NVCC], [nvcc], [no], [$PATH:${CUDA_HOME:-/usr/local/cuda}/bin])])
: "${NVCCFLAGS=$(cat "$srcdir/src/gpu/nvcc-targets")}"
have_cuda=no
AS_IF([test "$NVCC" != no], [
    AC_MSG_CHECKING([whether $NVCC can build GPU kernels])
    echo '__global__ void kernel(float *x) { __builtin_assume(__isGlobal(x)); }' >conftest.cu
    AS_IF([$NVCC -fatbin -std=c++17 $NVCCFLAGS conftest.cu -o conftest.fatbin >&AS_MESSAGE_LOG_FD 2>&1],
        [have_cuda=yes])
    rm -f conftest.cu conftest.fatbin
    AC_MSG_RESULT([$have_cuda])
    AS_IF([test $have_cuda = no], [AC_MSG_WARN([$NVCC failed (see config.log); doing without GPU kernels])])
])
AS_IF([test "$with_cuda:$have_cuda" = yes:no],
    [AC_MSG_ERROR([no working nvcc was found. Install the CUDA toolkit, 11.4 or later, or set NVCC.])])
AS_IF([test $have_cuda = no], [NVCC=no
    AC_DEFINE([GSQ_WITHOUT_NVCC], [1], [Define if the GPU kernels are not built.])])
AS_IF([test "$enable_werror" = yes], [WARN_NVCCFLAGS="-Werror all-warnings"])
AC_SUBST([WARN_NVCCFLAGS])
AM_CONDITIONAL([HAVE_NVCC], [test $have_cuda = yes])
])
