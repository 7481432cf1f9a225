check_LTLIBRARIES += tests/core/faults/liblife.la
tests_core_faults_liblife_la_SOURCES = tests/core/faults/life.c tests/core/faults/life.h
tests_core_faults_liblife_la_LIBADD = tests/libjob.la

allocation_sources = tests/core/faults/allocations.c tests/core/faults/allocations.h
allocation_flags = -Wl,--wrap=calloc,--wrap=malloc,--wrap=realloc,--wrap=open_memstream,--wrap=free

test_programs += tests/core/faults/no_memory_mpi
tests_core_faults_no_memory_mpi_SOURCES = tests/core/faults/no_memory_mpi.c $(allocation_sources)
tests_core_faults_no_memory_mpi_LDADD = tests/core/faults/liblife.la
tests_core_faults_no_memory_mpi_LDFLAGS = $(allocation_flags)

test_programs += tests/checkpoint/faults_mpi
tests_checkpoint_faults_mpi_SOURCES = tests/checkpoint/faults_mpi.c $(allocation_sources)
tests_checkpoint_faults_mpi_LDADD = tests/libparallel.la
tests_checkpoint_faults_mpi_LDFLAGS = $(allocation_flags) -Wl,--wrap=fsync

test_programs += tests/core/faults/delays_mpi
tests_core_faults_delays_mpi_SOURCES = tests/core/faults/delays_mpi.c
tests_core_faults_delays_mpi_LDADD = tests/core/faults/liblife.la

ambush_sources = tests/core/faults/ambush.c tests/core/faults/ambush.h

test_programs += tests/core/faults/stalls_mpi
tests_core_faults_stalls_mpi_SOURCES = tests/core/faults/stalls_mpi.c $(ambush_sources)
tests_core_faults_stalls_mpi_LDADD = tests/core/faults/liblife.la

test_scripts += tests/core/faults/deaths.sh tests/core/faults/killed-saves.sh \
	tests/core/faults/full-disk.sh
EXTRA_DIST += tests/core/faults/common.sh
check_PROGRAMS += tests/core/faults/mortal_mpi tests/core/faults/saver_mpi
tests_core_faults_mortal_mpi_SOURCES = tests/core/faults/mortal_mpi.c $(ambush_sources)
tests_core_faults_mortal_mpi_LDADD = tests/core/faults/liblife.la
tests_core_faults_saver_mpi_SOURCES = tests/core/faults/saver_mpi.c
tests_core_faults_saver_mpi_LDADD = tests/libjob.la

test_programs += tests/core/faults/soak_mpi
tests_core_faults_soak_mpi_SOURCES = tests/core/faults/soak_mpi.c $(allocation_sources) \
	tests/core/faults/usage.c tests/core/faults/usage.h
tests_core_faults_soak_mpi_LDADD = tests/core/faults/liblife.la
tests_core_faults_soak_mpi_LDFLAGS = $(allocation_flags)
