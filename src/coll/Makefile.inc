libgsq_core_la_SOURCES += \
	src/coll/arena.h \
	src/coll/block/batch.c src/coll/block/batch.h \
	src/coll/block/collective.c \
	src/coll/block/exchange.c src/coll/block/exchange.h \
	src/coll/block/gather.c \
	src/coll/block/on_cpu.c src/coll/block/on_cpu.h \
	src/coll/block/on_gpu.c src/coll/block/on_gpu.h \
	src/coll/block/partition.c src/coll/block/partition.h \
	src/coll/block/piece.c src/coll/block/piece.h \
	src/coll/block/pipeline.c src/coll/block/pipeline.h \
	src/coll/butterfly.c src/coll/butterfly.h \
	src/coll/grid.c src/coll/grid.h \
	src/coll/hold.c src/coll/hold.h \
	src/coll/linear/collective.c \
	src/coll/linear/sweep.c src/coll/linear/sweep.h \
	src/coll/link.c src/coll/link.h \
	src/coll/local.c \
	src/coll/negotiation.c src/coll/negotiation.h \
	src/coll/rank_map.c src/coll/rank_map.h \
	src/coll/routes.c src/coll/routes.h \
	src/coll/sparse/alltoall.c src/coll/sparse/alltoall.h \
	src/coll/sparse/collective.c \
	src/coll/sparse/mailbox.c src/coll/sparse/mailbox.h \
	src/coll/sparse/owners.c \
	src/coll/sparse/passes.c \
	src/coll/sparse/plan.c \
	src/coll/sparse/sparse.h \
	src/coll/task.c src/coll/task.h

mpi_test_programs += tests/coll/levels_mpi
tests_coll_levels_mpi_SOURCES = tests/coll/levels_mpi.c
tests_coll_levels_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/coll/sparse_mpi tests/coll/sparse_traffic_mpi
tests_coll_sparse_mpi_SOURCES = tests/coll/sparse_mpi.c tests/coll/sparse_model.c \
	tests/coll/sparse_model.h
tests_coll_sparse_mpi_LDADD = tests/libparallel.la
tests_coll_sparse_traffic_mpi_SOURCES = tests/coll/sparse_traffic_mpi.c
tests_coll_sparse_traffic_mpi_LDADD = tests/libparallel.la

mpi_test_programs += tests/coll/linear_mpi
tests_coll_linear_mpi_SOURCES = tests/coll/linear_mpi.c
tests_coll_linear_mpi_LDADD = tests/libparallel.la

mpi_test_programs += tests/coll/sums_mpi
tests_coll_sums_mpi_SOURCES = tests/coll/sums_mpi.c
tests_coll_sums_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/coll/hashes_mpi
tests_coll_hashes_mpi_SOURCES = tests/coll/hashes_mpi.c
tests_coll_hashes_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/coll/shards_mpi
tests_coll_shards_mpi_SOURCES = tests/coll/shards_mpi.c
tests_coll_shards_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/coll/gather_mpi
tests_coll_gather_mpi_SOURCES = tests/coll/gather_mpi.c
tests_coll_gather_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/coll/window_mpi
tests_coll_window_mpi_SOURCES = tests/coll/window_mpi.c
tests_coll_window_mpi_LDADD = tests/libjob.la
