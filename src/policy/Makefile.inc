libgsq_core_la_SOURCES += \
	src/policy/adaptive.c src/policy/adaptive.h \
	src/policy/budget.c src/policy/budget.h \
	src/policy/tuner.c src/policy/tuner.h

mpi_test_programs += tests/policy/policies_mpi
tests_policy_policies_mpi_SOURCES = tests/policy/policies_mpi.c
tests_policy_policies_mpi_LDADD = tests/libjob.la

test_programs += tests/policy/tuner
tests_policy_tuner_SOURCES = tests/policy/tuner.c
tests_policy_tuner_LDADD = tests/libunit.la
