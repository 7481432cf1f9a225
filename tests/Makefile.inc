# A test program is one Check suite. One whose name ends in _mpi is launched with mpirun. The
# others link only the core, and so show that it needs no MPI.
check_LTLIBRARIES += tests/libunit.la
tests_libunit_la_SOURCES = tests/support/suite.h tests/support/unit_main.c \
	tests/support/random.h
tests_libunit_la_LIBADD = libgsq-core.la $(CHECK_LIBS)

if HAVE_MPI
check_LTLIBRARIES += tests/libparallel.la tests/libjob.la
tests_libparallel_la_SOURCES = tests/support/parallel.h tests/support/parallel_main.c
tests_libparallel_la_LIBADD = libgsq.la $(CHECK_LIBS)
tests_libjob_la_SOURCES = tests/support/elements.h tests/support/job.c tests/support/job.h
tests_libjob_la_LIBADD = tests/libparallel.la

if MPI_MAY_SPIN
check_LTLIBRARIES += tests/yield.la
tests_yield_la_SOURCES = tests/support/yield.c
tests_yield_la_LDFLAGS = -module -avoid-version -rpath /nowhere
tests_yield_la_LIBADD = -ldl
endif

test_scripts += tests/build/exports.sh tests/build/install.sh tests/build/configure.sh \
	tests/build/abi.sh tests/build/shaped-run.sh tests/build/tally.sh tests/build/without-mpi.sh \
	tests/build/includes.sh
EXTRA_DIST += tests/build/consumer.c

test_scripts += tests/support/deserter.sh
check_PROGRAMS += tests/support/deserter_mpi
tests_support_deserter_mpi_SOURCES = tests/support/deserter_mpi.c
tests_support_deserter_mpi_LDADD = tests/libparallel.la

include tests/python/Makefile.inc

# Tests of the core's folders that launch ranks or run the tools.
test_programs += $(mpi_test_programs)
test_scripts += $(mpi_test_scripts)
endif

include tests/fuzz/Makefile.inc

check_PROGRAMS += $(test_programs)
# The scripts include the longest tests, which would leave processors idle if they came last.
TESTS = $(test_scripts) $(test_programs)
LOG_COMPILER = $(top_srcdir)/tests/support/run-test
AM_TESTS_ENVIRONMENT = export MPIRUN='$(MPIRUN)' MPICC='$(MPICC)' MPI_KIND='$(MPI_KIND)' \
	NVCC='$(NVCC)' \
	top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)' \
	BUILD_CC='$(CC)' BUILD_CFLAGS='$(CFLAGS)' BUILD_CXX='$(CXX)' BUILD_CXXFLAGS='$(CXXFLAGS)';
EXTRA_DIST += tests/support/run-test tests/support/leaks.supp tests/support/races.supp \
	$(test_scripts)

if !HAVE_CHECK
tests/support/unit_main.lo tests/support/parallel_main.lo:
	@echo 'The tests need Check (Debian and Ubuntu: check). Install it and configure again.'; exit 1
endif

# For scripts/test and scripts/lint.
list-tests:
	@printf '%s\n' $(TESTS)
list-check-programs:
	@printf '%s\n' $(check_PROGRAMS)
list-flags:
	@printf '%s\n' $(DEFS) $(AM_CPPFLAGS) $(gsq_run_folders) $(BLAS_CFLAGS) $(JANSSON_CFLAGS) $(AM_CFLAGS)
.PHONY: list-tests list-check-programs list-flags
