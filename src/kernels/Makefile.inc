scalar_kernels += src/sys/cpu.c src/kernels/scalar/array.c src/kernels/scalar/block.c \
	src/kernels/scalar/linear.c src/kernels/scalar/rotation.c src/kernels/scalar/sparse.c
vector_kernels += src/kernels/vector/array.c src/kernels/vector/block.c \
	src/kernels/vector/block_decode.c src/kernels/vector/linear.c src/kernels/vector/rotation.c \
	src/kernels/vector/rotation_decode.c src/kernels/vector/rows.c src/kernels/vector/sparse.c
kernel_headers += src/kernels/array.h src/sys/cpu.h src/kernels/dispatch.h \
	src/kernels/block.h src/kernels/block_header.h src/kernels/vector/block_common.h \
	src/kernels/linear.h src/kernels/rotation.h src/kernels/rows.h src/kernels/sparse.h \
	src/kernels/vector/rotation_common.h src/kernels/neon/rotation_vec.h \
	src/kernels/x86/rotation_vec.h src/kernels/lane.h src/kernels/vec.h src/kernels/vec_types.h \
	src/kernels/avx2/block_vec.h src/kernels/avx2/linear_vec.h src/kernels/avx512/linear_vec.h \
	src/kernels/avx2/vec.h src/kernels/avx512/vec.h src/kernels/neon/vec.h
kernel_tests += tests/kernels/array_cases.c tests/kernels/block_cases.c \
	tests/kernels/linear_cases.c tests/kernels/sparse_cases.c

libgsq_core_la_SOURCES += $(scalar_kernels) $(kernel_headers) \
	src/kernels/checksum.h src/kernels/scalar/checksum.c

# An instruction set's flags reach only its own library, so the rest runs on any CPU.
if HAVE_AVX2
noinst_LTLIBRARIES += libavx2.la
libgsq_core_la_LIBADD += libavx2.la
libavx2_la_SOURCES = $(vector_kernels) src/kernels/avx2/checksum.c
libavx2_la_CFLAGS = $(AM_CFLAGS) $(AVX2_CFLAGS)
endif
if HAVE_AVX512
noinst_LTLIBRARIES += libavx512.la
libgsq_core_la_LIBADD += libavx512.la
libavx512_la_SOURCES = $(vector_kernels)
libavx512_la_CFLAGS = $(AM_CFLAGS) $(AVX512_CFLAGS) -DGSQ_VEC_AVX512
endif
if HAVE_NEON
noinst_LTLIBRARIES += libneon.la
libgsq_core_la_LIBADD += libneon.la
libneon_la_SOURCES = $(vector_kernels)
endif

test_programs += tests/kernels/compare
tests_kernels_compare_SOURCES = tests/kernels/compare.c tests/kernels/harness.c \
	tests/kernels/harness.h $(kernel_tests)
tests_kernels_compare_LDADD = tests/libunit.la

test_programs += tests/kernels/array
tests_kernels_array_SOURCES = tests/kernels/array.c
tests_kernels_array_LDADD = tests/libunit.la

# The same comparison for instruction sets that this CPU lacks. The scripts compile these sources.
test_scripts += tests/kernels/neon.sh tests/kernels/avx512.sh
EXTRA_DIST += tests/kernels/foreign.sh tests/kernels/standalone.c tests/kernels/simde/immintrin.h
CLEANFILES += tests/kernels/sources.txt
check_DATA = tests/kernels/sources.txt
tests/kernels/sources.txt: Makefile
	$(AM_V_GEN)$(MKDIR_P) tests/kernels && echo $(scalar_kernels) $(vector_kernels) \
		$(kernel_tests) tests/kernels/harness.c tests/kernels/standalone.c >$@
