libgsq_la_SOURCES += \
	src/comm/agreement.c src/comm/agreement.h \
	src/comm/block/collective.c \
	src/comm/block/cut.c src/comm/block/cut.h \
	src/comm/block/exchange.c src/comm/block/exchange.h \
	src/comm/block/grid.c src/comm/block/grid.h \
	src/comm/block/on_cpu.c src/comm/block/on_cpu.h \
	src/comm/block/on_gpu.c src/comm/block/on_gpu.h \
	src/comm/block/pipeline.c src/comm/block/pipeline.h \
	src/comm/block/round.c src/comm/block/round.h \
	src/comm/block/turn.c src/comm/block/turn.h \
	src/comm/board.c src/comm/board.h \
	src/comm/butterfly.c src/comm/butterfly.h \
	src/comm/bypass.c src/comm/bypass.h \
	src/comm/cgroup.c src/comm/cgroup.h \
	src/comm/channel.c src/comm/channel.h \
	src/comm/hosts.c src/comm/hosts.h \
	src/comm/item.h \
	src/comm/linear.c src/comm/linear_sweep.c src/comm/linear_sweep.h \
	src/comm/local.c \
	src/comm/machine.c src/comm/machine.h \
	src/comm/port.c src/comm/port.h \
	src/comm/rings.h \
	src/comm/sparse/collective.c \
	src/comm/sparse/courier.c src/comm/sparse/courier.h \
	src/comm/sparse/mailbox.c src/comm/sparse/mailbox.h \
	src/comm/sparse/owners.c \
	src/comm/sparse/passes.c \
	src/comm/sparse/plan.c \
	src/comm/sparse/sparse.h \
	src/comm/stream.c src/comm/stream.h \
	src/comm/values.c src/comm/values.h \
	src/comm/watch.c src/comm/watch.h \
	src/comm/wire.c src/comm/wire.h \
	src/comm/workers.c src/comm/workers.h

test_programs += tests/comm/levels_mpi
tests_comm_levels_mpi_SOURCES = tests/comm/levels_mpi.c
tests_comm_levels_mpi_LDADD = tests/core/libjob.la

test_programs += tests/comm/board_mpi
tests_comm_board_mpi_SOURCES = tests/comm/board_mpi.c
tests_comm_board_mpi_LDADD = tests/core/libjob.la

test_programs += tests/comm/cgroup tests/comm/machine tests/comm/workers
tests_comm_cgroup_SOURCES = tests/comm/cgroup.c
tests_comm_cgroup_LDADD = tests/libunit.la
tests_comm_machine_SOURCES = tests/comm/machine.c
tests_comm_machine_LDADD = tests/libunit.la
tests_comm_workers_SOURCES = tests/comm/workers.c
tests_comm_workers_LDADD = tests/libunit.la

test_programs += tests/comm/standard_mpi
tests_comm_standard_mpi_SOURCES = tests/comm/standard_mpi.c
tests_comm_standard_mpi_LDADD = tests/libparallel.la

test_programs += tests/comm/sparse_mpi tests/comm/sparse_traffic_mpi
tests_comm_sparse_mpi_SOURCES = tests/comm/sparse_mpi.c tests/comm/sparse_model.c \
	tests/comm/sparse_model.h
tests_comm_sparse_mpi_LDADD = tests/libparallel.la
tests_comm_sparse_traffic_mpi_SOURCES = tests/comm/sparse_traffic_mpi.c
tests_comm_sparse_traffic_mpi_LDADD = tests/libparallel.la

test_programs += tests/comm/linear_mpi
tests_comm_linear_mpi_SOURCES = tests/comm/linear_mpi.c
tests_comm_linear_mpi_LDADD = tests/libparallel.la

test_programs += tests/comm/lanes_mpi tests/comm/rings_mpi
tests_comm_lanes_mpi_SOURCES = tests/comm/lanes_mpi.c
tests_comm_lanes_mpi_LDADD = tests/core/libjob.la
tests_comm_rings_mpi_SOURCES = tests/comm/rings_mpi.c
tests_comm_rings_mpi_LDADD = tests/core/libjob.la
