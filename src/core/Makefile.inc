libgsq_core_la_SOURCES += \
	src/core/allreduce.c \
	src/core/context.h \
	src/core/control.c \
	src/core/create.c src/core/create.h \
	src/core/environment.c src/core/environment.h \
	src/core/load.c \
	src/core/progress.c src/core/progress.h \
	src/core/queue.c src/core/queue.h \
	src/core/relay.c src/core/relay.h \
	src/core/request.c src/core/request.h \
	src/core/save.c \
	src/core/sharded.c \
	src/core/stats.c

mpi_test_programs += tests/core/settings_mpi
tests_core_settings_mpi_SOURCES = tests/core/settings_mpi.c
tests_core_settings_mpi_LDADD = tests/libjob.la
tests_core_settings_mpi_LDFLAGS = -Wl,--wrap=fnmatch

mpi_test_programs += tests/core/requests_mpi
tests_core_requests_mpi_SOURCES = tests/core/requests_mpi.c
tests_core_requests_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/core/promises_mpi
tests_core_promises_mpi_SOURCES = tests/core/promises_mpi.c
tests_core_promises_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/core/huge_mpi
tests_core_huge_mpi_SOURCES = tests/core/huge_mpi.c
tests_core_huge_mpi_LDADD = tests/libjob.la

if HAVE_MPI
libgsq_la_SOURCES += src/core/create_mpi.c src/core/quant_merge.c
include tests/core/faults/Makefile.inc
endif
