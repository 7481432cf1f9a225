# GSQ_MPI
# -------
# Sets MPI_CFLAGS and MPI_LIBS from the wrapper MPICC, so that any CC can be used with any MPI and
# code that needs no MPI is built alike. Sets MPIRUN to the launcher of that same MPI, and
# MPI_KIND to openmpi, mpich, simgrid or other.
AC_DEFUN([GSQ_MPI], [
AC_ARG_VAR([MPICC], [MPI's C compiler wrapper, which is asked for the flags @<:@mpicc@:>@])
AC_ARG_VAR([MPI_CFLAGS], [C compiler flags for MPI, overriding MPICC])
AC_ARG_VAR([MPI_LIBS], [linker flags for MPI, overriding MPICC])
AC_ARG_VAR([MPIRUN], [launcher for the tests @<:@the one beside MPICC@:>@])
gsq_mpicc_given=$MPICC
: "${MPICC:=mpicc}"
AS_IF([test -z "$MPI_CFLAGS$MPI_LIBS"], [_GSQ_MPI_ASK_WRAPPER])
_GSQ_MPI_TRY
_GSQ_MPI_ADD_RPATH
_GSQ_MPI_FIND_LAUNCHER

# Warnings in MPI's headers are not ours to fix.
MPI_PUBLIC_CFLAGS=$MPI_CFLAGS
MPI_CFLAGS=`AS_ECHO([" $MPI_CFLAGS"]) | sed 's/ -I/ -isystem /g'`
AC_SUBST([MPI_PUBLIC_CFLAGS])
AC_SUBST([MPI_KIND])
])

AC_DEFUN([_GSQ_MPI_ASK_WRAPPER], [
AC_MSG_CHECKING([for the flags of $MPICC])
AS_IF([gsq_command=`$MPICC -show 2>&AS_MESSAGE_LOG_FD`], [
    gsq_previous=
    # Intel MPI's wrapper quotes its folders.
    for gsq_word in `AS_ECHO(["$gsq_command"]) | tr -d '\042\047'`; do
        AS_CASE([$gsq_previous:$gsq_word],
            [-include:*|-isystem:*], [MPI_CFLAGS="$MPI_CFLAGS $gsq_previous $gsq_word"],
            [-Xlinker:*], [MPI_LIBS="$MPI_LIBS -Wl,$gsq_word"],
            [*:-I/usr/include|*:-Wl,-z,*], [],
            [*:-I*|*:-D*], [MPI_CFLAGS="$MPI_CFLAGS $gsq_word"],
            [*:-L*|*:-l*|*:-Wl,*|*:-pthread|?*:/*.so|?*:/*.a], [MPI_LIBS="$MPI_LIBS $gsq_word"])
        gsq_previous=$gsq_word
    done
    # As one word, since pkg-config drops words that repeat.
    MPI_LIBS=`AS_ECHO(["$MPI_LIBS"]) | sed 's/ -Wl,-rpath -Wl,/ -Wl,-rpath,/g'`
    AC_MSG_RESULT([$MPI_CFLAGS$MPI_LIBS])
], [
    AC_MSG_RESULT([none])
    # Without a wrapper, CC itself may know MPI, as on Cray systems.
    AS_IF([test -n "$gsq_mpicc_given"],
        [AC_MSG_ERROR(['$MPICC -show' failed. Set MPICC to MPI's C compiler wrapper, or set CC to a
compiler that links MPI by itself, or set MPI_CFLAGS and MPI_LIBS.])])
])
])

AC_DEFUN([_GSQ_MPI_TRY], [
GSQ_LINK_IFELSE([for MPI 3.0 or later], [$MPI_CFLAGS], [$MPI_LIBS], [[#include <mpi.h>]],
    [[MPI_Request request; MPI_Init(0, 0); return MPI_Ibarrier(MPI_COMM_WORLD, &request);]], [],
    [AC_MSG_ERROR([cannot build a program with MPI 3.0 or later. Install one (Debian and Ubuntu:
libopenmpi-dev and openmpi-bin), or set MPICC to its C compiler wrapper.])])
MPI_KIND=other
gsq_saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $MPI_CFLAGS"
for gsq_pair in MPICH_VERSION:mpich OPEN_MPI:openmpi SMPI_H:simgrid; do
    AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <mpi.h>
#ifndef ${gsq_pair%:*}
#error another MPI
#endif]])], [MPI_KIND=${gsq_pair@%:@*:}])
done
CPPFLAGS=$gsq_saved_CPPFLAGS
])

# conda-forge's MPICH leaves the run path to conda's own compilers, so that under another compiler its
# programs do not start.
AC_DEFUN([_GSQ_MPI_ADD_RPATH], [
AC_MSG_CHECKING([whether the loader finds MPI])
gsq_saved_CFLAGS=$CFLAGS gsq_saved_LIBS=$LIBS
CFLAGS="$CFLAGS $MPI_CFLAGS" LIBS="$MPI_LIBS $LIBS"
AC_RUN_IFELSE([AC_LANG_PROGRAM([[#include <mpi.h>
#include <unistd.h>]], [[int started; if (getpid() == 0) MPI_Initialized(&started); _exit(0);]])],
    [gsq_loaded=yes], [gsq_loaded=no], [gsq_loaded=unknown])
CFLAGS=$gsq_saved_CFLAGS LIBS=$gsq_saved_LIBS
AC_MSG_RESULT([$gsq_loaded])
for gsq_word in $MPI_LIBS; do
    AS_CASE([$gsq_loaded:$gsq_word], [no:-L/*], [MPI_LIBS="$MPI_LIBS -Wl,-rpath,${gsq_word@%:@-L}"])
done
# libtool does not pass these on from one library to the next. Without them the shared library would
# load the system's MPI, if that has the same name.
for gsq_word in $MPI_LIBS; do
    AS_CASE([$gsq_word], [-Wl,-rpath[[,=]]*], [LIBS="$LIBS $gsq_word"])
done
])

# Under another MPI's launcher every process would run alone, as rank 0 of 1. So look only beside
# the wrapper, and keep its suffix: /usr/bin/mpicc.mpich gives /usr/bin/mpirun.mpich. The wrapper for
# the standard ABI, mpicc_abi, shares the launcher of mpicc.
AC_DEFUN([_GSQ_MPI_FIND_LAUNCHER], [
AC_MSG_CHECKING([for the MPI launcher])
AS_IF([test -z "$MPIRUN"], [
    gsq_wrapper=`command -v ${MPICC%% *} | sed 's/_abi$//'`
    for gsq_name in mpirun mpiexec; do
        gsq_launcher=`AS_ECHO(["$gsq_wrapper"]) | sed -n "s|mpii*c[[cx]]\([[^/]]*\)\$|$gsq_name\1|p"`
        AS_IF([test -z "$MPIRUN" && test -x "$gsq_launcher"], [MPIRUN=$gsq_launcher])
    done
])
AC_MSG_RESULT([${MPIRUN:-none}])
AS_IF([test -z "$MPIRUN"], [
    MPIRUN=mpirun
    AC_MSG_WARN([found no launcher beside $MPICC; the tests will use mpirun unless MPIRUN is set])
])
])
