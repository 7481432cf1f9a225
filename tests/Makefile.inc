# A test program is one Check suite. One whose name ends in _mpi is launched with mpirun.
check_LTLIBRARIES += tests/libunit.la tests/libparallel.la
tests_libunit_la_SOURCES = tests/support/suite.h tests/support/unit_main.c \
	tests/support/random.h
tests_libunit_la_LIBADD = libgsq.la $(CHECK_LIBS)
tests_libparallel_la_SOURCES = tests/support/parallel.h tests/support/parallel_main.c
tests_libparallel_la_LIBADD = libgsq.la $(CHECK_LIBS)

check_PROGRAMS += $(test_programs)
TESTS = $(test_programs) $(test_scripts)
LOG_COMPILER = $(top_srcdir)/tests/support/run-test
AM_TESTS_ENVIRONMENT = export MPIRUN='$(MPIRUN)' top_srcdir='$(abs_top_srcdir)' \
	top_builddir='$(abs_top_builddir)';
EXTRA_DIST += tests/support/run-test $(test_scripts)
