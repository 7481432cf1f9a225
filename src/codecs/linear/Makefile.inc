libgsq_core_la_SOURCES += \
	src/codecs/linear/grid.c src/codecs/linear/grid.h \
	src/codecs/linear/orthonormal.c src/codecs/linear/orthonormal.h \
	src/codecs/linear/powersgd.c

test_programs += tests/codecs/linear
mpi_test_programs += tests/codecs/powersgd_mpi
tests_codecs_linear_SOURCES = tests/codecs/linear.c
tests_codecs_linear_LDADD = tests/libunit.la
tests_codecs_powersgd_mpi_SOURCES = tests/codecs/powersgd_mpi.c tests/codecs/powersgd_reference.h
tests_codecs_powersgd_mpi_LDADD = tests/libparallel.la
