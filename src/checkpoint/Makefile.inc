libgsq_core_la_SOURCES += \
	src/checkpoint/file.c src/checkpoint/file.h \
	src/checkpoint/frames.c src/checkpoint/frames.h \
	src/checkpoint/pack.c \
	src/checkpoint/records.h \
	src/checkpoint/unpack.c

mpi_test_programs += tests/checkpoint/resume_mpi
tests_checkpoint_resume_mpi_SOURCES = tests/checkpoint/resume_mpi.c tests/checkpoint/support.h
tests_checkpoint_resume_mpi_LDADD = tests/libparallel.la

test_programs += tests/checkpoint/format
tests_checkpoint_format_SOURCES = tests/checkpoint/format.c tests/golden/golden.h
tests_checkpoint_format_LDADD = tests/libunit.la
EXTRA_DIST += tests/golden
