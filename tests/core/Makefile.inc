check_LTLIBRARIES += tests/core/libjob.la
tests_core_libjob_la_SOURCES = tests/core/elements.h tests/core/job.c tests/core/job.h
tests_core_libjob_la_LIBADD = tests/libparallel.la

test_programs += tests/core/sums_mpi
tests_core_sums_mpi_SOURCES = tests/core/sums_mpi.c
tests_core_sums_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/hashes_mpi
tests_core_hashes_mpi_SOURCES = tests/core/hashes_mpi.c
tests_core_hashes_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/state_mpi
tests_core_state_mpi_SOURCES = tests/core/state_mpi.c
tests_core_state_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/skipped_mpi
tests_core_skipped_mpi_SOURCES = tests/core/skipped_mpi.c
tests_core_skipped_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/settings_mpi
tests_core_settings_mpi_SOURCES = tests/core/settings_mpi.c
tests_core_settings_mpi_LDADD = tests/core/libjob.la
tests_core_settings_mpi_LDFLAGS = -Wl,--wrap=fnmatch

test_programs += tests/core/refusals_mpi
tests_core_refusals_mpi_SOURCES = tests/core/refusals_mpi.c
tests_core_refusals_mpi_LDADD = tests/core/libjob.la

include tests/core/faults/Makefile.inc

test_programs += tests/core/requests_mpi
tests_core_requests_mpi_SOURCES = tests/core/requests_mpi.c
tests_core_requests_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/shards_mpi
tests_core_shards_mpi_SOURCES = tests/core/shards_mpi.c
tests_core_shards_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/policies_mpi
tests_core_policies_mpi_SOURCES = tests/core/policies_mpi.c
tests_core_policies_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/hosts_mpi
tests_core_hosts_mpi_SOURCES = tests/core/hosts_mpi.c
tests_core_hosts_mpi_LDADD = tests/core/libjob.la
tests_core_hosts_mpi_LDFLAGS = -Wl,--wrap=statvfs

test_programs += tests/core/extremes_mpi
tests_core_extremes_mpi_SOURCES = tests/core/extremes_mpi.c
tests_core_extremes_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/promises_mpi
tests_core_promises_mpi_SOURCES = tests/core/promises_mpi.c
tests_core_promises_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/huge_mpi
tests_core_huge_mpi_SOURCES = tests/core/huge_mpi.c
tests_core_huge_mpi_LDADD = tests/core/libjob.la

if HAVE_JANSSON
test_programs += tests/core/observe_mpi
tests_core_observe_mpi_SOURCES = tests/core/observe_mpi.c
tests_core_observe_mpi_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
tests_core_observe_mpi_LDADD = tests/core/libjob.la $(JANSSON_LIBS)
endif

test_programs += tests/core/tuner
tests_core_tuner_SOURCES = tests/core/tuner.c
tests_core_tuner_LDADD = tests/libunit.la
