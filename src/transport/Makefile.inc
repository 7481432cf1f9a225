libgsq_la_SOURCES += \
	src/transport/transport.c src/transport/transport.h

test_programs += tests/transport/standard_mpi
tests_transport_standard_mpi_SOURCES = tests/transport/standard_mpi.c
tests_transport_standard_mpi_LDADD = tests/libparallel.la
