libgsq_core_la_SOURCES += \
	src/shm/channel.c src/shm/channel.h \
	src/shm/hosts.c src/shm/hosts.h \
	src/shm/records.c src/shm/records.h \
	src/shm/rings.h \
	src/shm/slots.c src/shm/slots.h

mpi_test_programs += tests/shm/slots_mpi
tests_shm_slots_mpi_SOURCES = tests/shm/slots_mpi.c
tests_shm_slots_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/shm/owners_mpi tests/shm/rings_mpi
tests_shm_owners_mpi_SOURCES = tests/shm/owners_mpi.c
tests_shm_owners_mpi_LDADD = tests/libjob.la
tests_shm_rings_mpi_SOURCES = tests/shm/rings_mpi.c
tests_shm_rings_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/shm/hosts_mpi
tests_shm_hosts_mpi_SOURCES = tests/shm/hosts_mpi.c
tests_shm_hosts_mpi_LDADD = tests/libjob.la
tests_shm_hosts_mpi_LDFLAGS = -Wl,--wrap=statvfs
