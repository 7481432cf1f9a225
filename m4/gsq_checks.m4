# GSQ_LINK_IFELSE(WHAT, CFLAGS, LIBS, PROLOGUE, BODY, IF-YES, IF-NO)
# -----------------------------------------------------------------
AC_DEFUN([GSQ_LINK_IFELSE], [
AC_MSG_CHECKING([$1])
gsq_saved_CFLAGS=$CFLAGS gsq_saved_LIBS=$LIBS
CFLAGS="$CFLAGS $2" LIBS="$3 $LIBS"
AC_LINK_IFELSE([AC_LANG_PROGRAM([$4], [$5])], [gsq_linked=yes], [gsq_linked=no])
CFLAGS=$gsq_saved_CFLAGS LIBS=$gsq_saved_LIBS
AC_MSG_RESULT([$gsq_linked])
AS_IF([test $gsq_linked = yes], [$6], [$7])
])

# GSQ_REQUIRE_MODULE(PREFIX, MODULE, DEBIAN-PACKAGE)
# --------------------------------------------------
AC_DEFUN([GSQ_REQUIRE_MODULE], [
PKG_CHECK_MODULES([$1], [$2], [],
    [AC_MSG_ERROR([$2 was not found. Install it (Debian and Ubuntu: $3),
add its folder to PKG_CONFIG_PATH, or set $1_CFLAGS and $1_LIBS.])])
])

# GSQ_OPTIONAL(NAME, WHAT-NEEDS-IT, DEBIAN-PACKAGE, CHECK)
# --------------------------------------------------------
# Adds --with-NAME. CHECK sets have_NAME=yes if it finds the library.
AC_DEFUN([GSQ_OPTIONAL], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [do without $2])], [], [with_$1=auto])
have_$1=no
AS_IF([test "$with_$1" != no], [$4])
AS_CASE([$have_$1:$with_$1],
    [no:auto], [AC_MSG_WARN([$1 was not found (Debian and Ubuntu: $3); doing without $2])],
    [yes:*|no:no], [],
    [AC_MSG_ERROR([$1 was not found. Install it (Debian and Ubuntu: $3).])])
])

# GSQ_CBLAS
# ---------
# Sets have_blas, BLAS_CFLAGS and BLAS_LIBS.
AC_DEFUN([GSQ_CBLAS], [
gsq_blas_module=openblas
for gsq_module in blas cblas openblas; do
    PKG_CHECK_EXISTS([$gsq_module], [gsq_blas_module=$gsq_module])
done
PKG_CHECK_MODULES([BLAS], [$gsq_blas_module], [], [:])
GSQ_LINK_IFELSE([for cblas_sgemm], [$BLAS_CFLAGS], [$BLAS_LIBS], [[#include <cblas.h>]],
    [[cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 1);]],
    [have_blas=yes])
])

# GSQ_ICONV
# ---------
# Sets ICONV_LIBS. It tries with MPI's flags, whose folders may hold GNU libiconv's header, as conda's do.
AC_DEFUN([GSQ_ICONV], [
gsq_have_iconv=no
for ICONV_LIBS in '' -liconv; do
    GSQ_LINK_IFELSE([for iconv in ${ICONV_LIBS:-the C library}], [$MPI_CFLAGS], [$MPI_LIBS $ICONV_LIBS],
        [[#include <iconv.h>]], [[return iconv_close(iconv_open("UTF-8", "UTF-16LE"));]],
        [gsq_have_iconv=yes; break])
done
AS_IF([test $gsq_have_iconv = no],
    [AC_MSG_ERROR([iconv was not found. Install GNU libiconv, or add its folder to LDFLAGS.])])
AC_SUBST([ICONV_LIBS])
])

# GSQ_ISA(NAME, FLAGS, HEADER, STATEMENTS)
# ----------------------------------------
# If the statements, which may use `float x[16]`, link with these flags: sets NAME_CFLAGS, the
# conditional HAVE_NAME and the macro GSQ_HAVE_NAME. The CPU is asked only at run time.
# gsq_skip_kernels="NAME..." on the command line leaves sets out, for quicker instrumented builds.
AC_DEFUN([GSQ_ISA], [
AS_CASE([" $gsq_skip_kernels "], [*" $1 "*], [gsq_linked=no], [
GSQ_LINK_IFELSE([whether $CC can build $1 kernels], [$2], [], [[#include <$3>
float x[16];]], [$4], [
    AC_DEFINE([GSQ_HAVE_$1], [1], [Define if the $1 kernels are built.])
    $1_CFLAGS="$2"
    gsq_kernels="$gsq_kernels $1"
])])
AC_SUBST([$1_CFLAGS])
AM_CONDITIONAL([HAVE_$1], [test $gsq_linked = yes])
])

# GSQ_STRICT_MATH
# ---------------
# Ranks must get equal bytes, and Inf and NaN must be seen, so refuse flags that give up either.
AC_DEFUN([GSQ_STRICT_MATH], [
for gsq_word in $CC $CPPFLAGS $CFLAGS $LDFLAGS; do
    AS_CASE([$gsq_word],
        [-Ofast|-ffast-math|-funsafe-math-optimizations|-fassociative-math|-freciprocal-math|dnl
-ffinite-math-only|-fno-signed-zeros|-fno-honor-*|-ffp-model=fast|-ffp-contract=fast*|dnl
-ffp-contract=on|-mfpmath=387],
        [AC_MSG_ERROR([$gsq_word would let ranks get different results or miss Inf and NaN.
Remove it; your own program may still be built with it.])])
done
GSQ_LINK_IFELSE([whether $CC keeps to IEEE 754], [], [], [[
#if defined __FAST_MATH__ || __FINITE_MATH_ONLY__
#error fast math
#endif]], [], [],
    [AC_MSG_ERROR([$CC uses fast math by default. Turn that off in CFLAGS (-fno-fast-math).])])
])
