libgsq_core_la_SOURCES += \
	src/state/policy_state.h \
	src/state/rollback.c src/state/rollback.h \
	src/state/state.c src/state/state.h \
	src/state/store.c src/state/store.h \
	src/state/table.c src/state/table.h \
	src/state/transaction.c src/state/transaction.h

mpi_test_programs += tests/state/state_mpi
tests_state_state_mpi_SOURCES = tests/state/state_mpi.c
tests_state_state_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/state/skipped_mpi
tests_state_skipped_mpi_SOURCES = tests/state/skipped_mpi.c
tests_state_skipped_mpi_LDADD = tests/libjob.la
