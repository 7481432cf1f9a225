check_LTLIBRARIES += tests/core/libjob.la
tests_core_libjob_la_SOURCES = tests/core/job.c tests/core/job.h
tests_core_libjob_la_LIBADD = tests/libparallel.la

test_programs += tests/core/sums_mpi
tests_core_sums_mpi_SOURCES = tests/core/sums_mpi.c
tests_core_sums_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/state_mpi
tests_core_state_mpi_SOURCES = tests/core/state_mpi.c
tests_core_state_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/refusals_mpi
tests_core_refusals_mpi_SOURCES = tests/core/refusals_mpi.c
tests_core_refusals_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/no_memory_mpi
tests_core_no_memory_mpi_SOURCES = tests/core/no_memory_mpi.c
tests_core_no_memory_mpi_LDADD = tests/core/libjob.la
tests_core_no_memory_mpi_LDFLAGS = -Wl,--wrap=calloc,--wrap=malloc

test_programs += tests/core/requests_mpi
tests_core_requests_mpi_SOURCES = tests/core/requests_mpi.c
tests_core_requests_mpi_LDADD = tests/core/libjob.la

test_programs += tests/core/shards_mpi
tests_core_shards_mpi_SOURCES = tests/core/shards_mpi.c
tests_core_shards_mpi_LDADD = tests/core/libjob.la
