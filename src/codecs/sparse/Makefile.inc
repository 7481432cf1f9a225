libgsq_la_SOURCES += \
	src/codecs/sparse/cutoff.c src/codecs/sparse/cutoff.h \
	src/codecs/sparse/entries.c src/codecs/sparse/entries.h \
	src/codecs/sparse/largest.c src/codecs/sparse/largest.h \
	src/codecs/sparse/list.c \
	src/codecs/sparse/selection.c src/codecs/sparse/selection.h \
	src/comm/sparse/collective.c \
	src/comm/sparse/mailbox.c src/comm/sparse/mailbox.h \
	src/comm/sparse/owners.c \
	src/comm/sparse/passes.c \
	src/comm/sparse/plan.c \
	src/comm/sparse/courier.c src/comm/sparse/courier.h \
	src/comm/sparse/sparse.h

scalar_kernels += src/kernels/scalar/sparse.c
vector_kernels += src/kernels/vector/sparse.c
kernel_headers += src/kernels/sparse.h
kernel_tests += tests/kernels/sparse_cases.c

test_programs += tests/codecs/sparse
tests_codecs_sparse_SOURCES = tests/codecs/sparse.c tests/codecs/sparse_reference.h
tests_codecs_sparse_LDADD = tests/libunit.la

test_programs += tests/comm/sparse_mpi tests/comm/sparse_traffic_mpi
tests_comm_sparse_mpi_SOURCES = tests/comm/sparse_mpi.c tests/comm/sparse_model.c \
	tests/comm/sparse_model.h
tests_comm_sparse_mpi_LDADD = tests/libparallel.la
tests_comm_sparse_traffic_mpi_SOURCES = tests/comm/sparse_traffic_mpi.c
tests_comm_sparse_traffic_mpi_LDADD = tests/libparallel.la
