libgsq_core_la_SOURCES += \
	src/codecs/block/formats.c src/codecs/block/formats.h \
	src/codecs/block/options.h \
	src/codecs/block/none.c \
	src/codecs/block/fp16.c \
	src/codecs/block/bf16.c \
	src/codecs/block/int8.c \
	src/codecs/block/int4.c \
	src/codecs/block/onebit.c \
	src/codecs/block/rotated.c src/codecs/block/rotated.h

test_programs += tests/codecs/block
tests_codecs_block_SOURCES = tests/codecs/block.c
tests_codecs_block_LDADD = tests/libunit.la

mpi_test_programs += tests/codecs/scale_mpi
tests_codecs_scale_mpi_SOURCES = tests/codecs/scale_mpi.c
tests_codecs_scale_mpi_LDADD = tests/libjob.la

test_programs += tests/codecs/rotated
tests_codecs_rotated_SOURCES = tests/codecs/rotated.c
tests_codecs_rotated_LDADD = tests/libunit.la

mpi_test_programs += tests/codecs/rotated_mpi
tests_codecs_rotated_mpi_SOURCES = tests/codecs/rotated_mpi.c
tests_codecs_rotated_mpi_LDADD = tests/libjob.la
