libgsq_core_la_SOURCES += \
	src/reduce/call.c src/reduce/call.h \
	src/reduce/check.c src/reduce/check.h \
	src/reduce/extents.c src/reduce/extents.h \
	src/reduce/followers.c src/reduce/followers.h \
	src/reduce/gather.c src/reduce/gather.h \
	src/reduce/headroom.c src/reduce/headroom.h \
	src/reduce/inline_payload.c src/reduce/inline_payload.h \
	src/reduce/nonfinite.c src/reduce/nonfinite.h \
	src/reduce/placement.c src/reduce/placement.h \
	src/reduce/plan.c src/reduce/plan.h \
	src/reduce/reduction.c src/reduce/reduction.h \
	src/reduce/speculation.c src/reduce/speculation.h \
	src/reduce/stats_exchange.c src/reduce/stats_exchange.h

mpi_test_programs += tests/reduce/refusals_mpi
tests_reduce_refusals_mpi_SOURCES = tests/reduce/refusals_mpi.c
tests_reduce_refusals_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/reduce/extremes_mpi
tests_reduce_extremes_mpi_SOURCES = tests/reduce/extremes_mpi.c
tests_reduce_extremes_mpi_LDADD = tests/libjob.la

hops_sources = tests/reduce/hops.c tests/reduce/hops.h

mpi_test_programs += tests/reduce/hops_mpi
tests_reduce_hops_mpi_SOURCES = tests/reduce/hops_mpi.c $(hops_sources)
tests_reduce_hops_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/reduce/followers_mpi
tests_reduce_followers_mpi_SOURCES = tests/reduce/followers_mpi.c $(hops_sources)
tests_reduce_followers_mpi_LDADD = tests/libjob.la
