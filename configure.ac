AC_PREREQ([2.69])
AC_INIT([gradsqueeze], [0.3.1])
AC_CONFIG_SRCDIR([include/gradsqueeze.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])
AM_MAINTAINER_MODE([enable])

# libtool's CURRENT:REVISION:AGE, for the library, its core and the drop-in. See docs/packaging.md.
AC_SUBST([LIBRARY_VERSION], [2:1:2])
AC_SUBST([CORE_VERSION], [0:1:0])
AC_SUBST([DROPIN_VERSION], [1:1:1])

m4_ifndef([PKG_PROG_PKG_CONFIG],
    [m4_fatal([pkg-config's macros were not found. Install it (Debian and Ubuntu: pkg-config).])])

# The compiler
AC_PROG_CC
# Only tests are in C++. They need the C code's sanitizers, but no time spent on optimising.
: "${CXXFLAGS=$CFLAGS -O0}"
AC_PROG_CXX
AM_PROG_AR
AC_PROG_LN_S
LT_INIT
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

GSQ_LINK_IFELSE([for C11 with atomics and threads], [-std=c11 -pthread], [], [[#include <pthread.h>
#include <stdatomic.h>
_Thread_local atomic_int counter;]], [[return atomic_fetch_add(&counter, 1) + !pthread_self();]], [],
    [AC_MSG_ERROR([$CC lacks C11 atomics or POSIX threads. Set CC to a recent gcc or clang.])])
GSQ_STRICT_MATH
# gcc clears and copies a struct of some hundred bytes with x86's string instructions, whose slow
# start was a tenth of a small call.
GSQ_LINK_IFELSE([whether $CC can leave structs to memset], [-Werror -mstringop-strategy=libcall],
    [], [], [], [AC_SUBST([TUNING_CFLAGS], [-mstringop-strategy=libcall])], [])

WARN_CXXFLAGS="-Wall -Wextra -Wpedantic -Wshadow -Wvla"
WARN_CFLAGS="$WARN_CXXFLAGS -Wstrict-prototypes -Wmissing-prototypes"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes],
    [WARN_CFLAGS="$WARN_CFLAGS -Werror" WARN_CXXFLAGS="$WARN_CXXFLAGS -Werror"])
AC_SUBST([WARN_CXXFLAGS])
AC_SUBST([WARN_CFLAGS])

gsq_kernels=scalar
GSQ_ISA([AVX2], [-mavx2 -mfma -mf16c], [immintrin.h], [[
    __m256 v = _mm256_loadu_ps(x);
    __m128i half = _mm256_cvtps_ph(_mm256_fmadd_ps(v, v, v), 0);
    return _mm256_movemask_epi8(_mm256_cvtepu16_epi32(half));]])
GSQ_ISA([AVX512], [-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c], [immintrin.h], [[
    __m512 v = _mm512_loadu_ps(x);
    return _mm256_movepi16_mask(_mm512_cvtps_ph(_mm512_and_ps(v, v), 0));]])
GSQ_ISA([NEON], [], [arm_neon.h], [[
    float32x4_t v = vld1q_f32(x);
    return vmaxvq_s32(vcvtnq_s32_f32(vfmaq_f32(v, v, v)));]])

GSQ_CUDA

# What the library needs
AC_ARG_WITH([mpi],
    [AS_HELP_STRING([--without-mpi], [build only libgradsqueeze-core and gsq-quantize])],
    [AS_CASE([$withval], [yes|no], [],
        [AC_MSG_ERROR([--with-mpi takes no folder. Name that MPI's compiler: MPICC=$withval/bin/mpicc])])])
AS_IF([test "$with_mpi" = no], [MPI_KIND=none MPIRUN=nothing MPI_CFLAGS=-DGSQ_WITHOUT_MPI], [GSQ_MPI])
AM_CONDITIONAL([HAVE_MPI], [test "$MPI_KIND" != none])
AM_CONDITIONAL([MPI_MAY_SPIN], [test "$MPI_KIND" = mpich || test "$MPI_KIND" = other])
# gcc takes MPICH's MPI_STATUSES_IGNORE, the address 1, for an array that is too short.
AS_IF([test "$MPI_KIND" = mpich],
    [GSQ_LINK_IFELSE([whether $CC has -Wstringop-overflow], [-Werror -Wstringop-overflow], [], [], [],
        [WARN_CFLAGS="$WARN_CFLAGS -Wno-stringop-overflow"])])
GSQ_REQUIRE_MODULE([HWLOC], [hwloc >= 2.1], [libhwloc-dev])
GSQ_REQUIRE_MODULE([XXHASH], [libxxhash >= 0.8], [libxxhash-dev])
AC_CHECK_HEADER([uthash.h], [],
    [AC_MSG_ERROR([uthash.h was not found. Install it (Debian and Ubuntu: uthash-dev),
or add its folder to CPPFLAGS.])])
GSQ_ICONV
AC_SEARCH_LIBS([shm_open], [rt])
AC_SUBST([PRIVATE_LIBS], ["$HWLOC_LIBS $XXHASH_LIBS $ICONV_LIBS $LIBS -lm -ldl -pthread"])

# What tools, examples and tests need
GSQ_OPTIONAL([check], [the tests], [check],
    [PKG_CHECK_MODULES([CHECK], [check >= 0.13], [have_check=yes], [:])])
GSQ_OPTIONAL([jansson], [the tools that read or write JSON], [libjansson-dev],
    [PKG_CHECK_MODULES([JANSSON], [jansson], [have_jansson=yes], [:])])
GSQ_OPTIONAL([zlib], [the example trainer], [zlib1g-dev],
    [PKG_CHECK_MODULES([ZLIB], [zlib], [have_zlib=yes], [:])])
GSQ_OPTIONAL([blas], [the example trainer], [libopenblas-dev], [GSQ_CBLAS])
AS_IF([test $have_zlib$have_blas = yesyes && test "$MPI_KIND" != none], [have_trainer=yes], [have_trainer=no])
AC_ARG_ENABLE([libfuzzer],
    [AS_HELP_STRING([--enable-libfuzzer], [link tests/fuzz with libFuzzer, as scripts/fuzz does])])
AM_CONDITIONAL([LIBFUZZER], [test "$enable_libfuzzer" = yes])
AC_LANG_PUSH([C++])
gsq_saved_CXXFLAGS=$CXXFLAGS CXXFLAGS="-std=c++17 $CXXFLAGS"
GSQ_LINK_IFELSE([for C++17], [], [], [[#include <exception>]],
    [[return std::uncaught_exceptions();]], [have_cxx=yes], [have_cxx=no])
CXXFLAGS=$gsq_saved_CXXFLAGS
AC_LANG_POP([C++])
AM_CONDITIONAL([HAVE_CXX], [test $have_cxx = yes])
AM_CONDITIONAL([HAVE_CHECK], [test $have_check = yes])
AM_CONDITIONAL([HAVE_JANSSON], [test $have_jansson = yes])
AM_CONDITIONAL([HAVE_TRAINER], [test $have_trainer = yes])

# The drop-in is preloaded, which takes a shared library and the GNU loader's interface.
have_dropin=no
AS_CASE([$enable_shared:$MPI_KIND:$host_os], [*:simgrid:*|*:none:*], [], [yes:*:linux*], [have_dropin=yes])
AM_CONDITIONAL([BUILD_DROPIN], [test $have_dropin = yes])

AC_ARG_VAR([PYTHON], [Python 3.9 or later, which writes the manual pages in a git checkout])
AC_CHECK_PROGS([PYTHON], [python3], [python3])
have_pages=no
AS_IF([test -f "$srcdir/man/gradsqueeze.3" ||
    $PYTHON -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null], [have_pages=yes])
AM_CONDITIONAL([INSTALL_MAN], [test $have_pages = yes])

GSQ_RELOCATABLE
AC_CONFIG_FILES([Makefile gradsqueeze.pc gradsqueeze-core.pc
    cmake/gradsqueeze-config.cmake cmake/gradsqueeze-config-version.cmake])
AC_OUTPUT

AC_MSG_NOTICE([$PACKAGE_STRING will be installed under $prefix
    MPI              $MPI_KIND, launched by $MPIRUN
    kernels          $gsq_kernels
    GPU kernels      $have_cuda
    drop-in          $have_dropin
    JSON tools       $have_jansson
    example trainer  $have_trainer
    manual pages     $have_pages
    tests            $have_check])
