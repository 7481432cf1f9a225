pkginclude_HEADERS += include/gradsqueeze/endpoint.h

libgsq_core_la_SOURCES += \
	src/transport/endpoint.c src/transport/endpoint.h \
	src/transport/group.h \
	src/transport/over_endpoint.c src/transport/over_endpoint.h \
	src/transport/posix_window.c src/transport/posix_window.h \
	src/transport/transport.c src/transport/transport.h

if HAVE_MPI
libgsq_la_SOURCES += \
	src/transport/mpi_status.c src/transport/mpi_status.h \
	src/transport/mpi_window.c src/transport/mpi_window.h \
	src/transport/over_mpi.c src/transport/over_mpi.h
endif

test_programs += tests/transport/endpoint
tests_transport_endpoint_SOURCES = tests/transport/endpoint.c
tests_transport_endpoint_LDADD = tests/libunit.la

mpi_test_programs += tests/transport/standard_mpi
tests_transport_standard_mpi_SOURCES = tests/transport/standard_mpi.c
tests_transport_standard_mpi_LDADD = tests/libparallel.la
