AC_PREREQ([2.69])
AC_INIT([gradsqueeze], [0.1.0])
AC_CONFIG_SRCDIR([include/gradsqueeze.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT
PKG_PROG_PKG_CONFIG

PKG_CHECK_MODULES([MPI], [ompi-c])
PKG_CHECK_MODULES([HWLOC], [hwloc])
PKG_CHECK_MODULES([XXHASH], [libxxhash])
PKG_CHECK_MODULES([CHECK], [check])
PKG_CHECK_MODULES([ZLIB], [zlib])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([BLAS], [openblas])
AC_SUBST([MPIRUN], [mpirun])
AM_CONDITIONAL([HAVE_CHECK], [true])
AM_CONDITIONAL([HAVE_TRAINER], [true])
AM_CONDITIONAL([HAVE_JANSSON], [true])
AM_CONDITIONAL([HAVE_AVX2], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([HAVE_AVX512], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([HAVE_NEON], [test "$host_cpu" = aarch64])
AS_IF([test "$host_cpu" = x86_64], [AC_DEFINE([GSQ_HAVE_AVX2]) AC_DEFINE([GSQ_HAVE_AVX512])])
AS_IF([test "$host_cpu" = aarch64], [AC_DEFINE([GSQ_HAVE_NEON])])
AC_SUBST([AVX2_CFLAGS], ["-mavx2 -mfma -mf16c"])
AC_SUBST([AVX512_CFLAGS], ["-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c"])
AC_SUBST([WARN_CFLAGS], ["-Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla"])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
