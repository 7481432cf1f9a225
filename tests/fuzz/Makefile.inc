# Each target is a quick test, or a libFuzzer program in the build that scripts/fuzz makes.
check_LTLIBRARIES += tests/fuzz/libdriver.la
tests_fuzz_libdriver_la_SOURCES = tests/fuzz/target.h tests/fuzz/support.c
fuzz_ldflags = -Wl,--wrap=gsq_warn
if LIBFUZZER
tests_fuzz_libdriver_la_SOURCES += tests/fuzz/with_libfuzzer.c
tests_fuzz_libdriver_la_LIBADD = libgsq-core.la
fuzz_ldflags += -fsanitize=fuzzer
else
tests_fuzz_libdriver_la_SOURCES += tests/fuzz/with_check.c
tests_fuzz_libdriver_la_LIBADD = tests/libunit.la
endif

test_programs += tests/fuzz/options tests/fuzz/checkpoint tests/fuzz/message
tests_fuzz_options_SOURCES = tests/fuzz/options.c
tests_fuzz_options_LDADD = tests/fuzz/libdriver.la
tests_fuzz_options_LDFLAGS = $(fuzz_ldflags) -Wl,--wrap=gsq_plugin_load
tests_fuzz_checkpoint_SOURCES = tests/fuzz/checkpoint.c
tests_fuzz_checkpoint_LDADD = tests/fuzz/libdriver.la
tests_fuzz_checkpoint_LDFLAGS = $(fuzz_ldflags)
tests_fuzz_message_SOURCES = tests/fuzz/message.c
tests_fuzz_message_LDADD = tests/fuzz/libdriver.la
tests_fuzz_message_LDFLAGS = $(fuzz_ldflags)

if HAVE_JANSSON
test_programs += tests/fuzz/safetensors
tests_fuzz_safetensors_SOURCES = tests/fuzz/safetensors.c src/tools/quantize/convert.c \
	src/tools/quantize/input.c src/tools/quantize/model_write.c src/tools/quantize/output.c \
	src/tools/quantize/draft.c src/tools/quantize/report.c
tests_fuzz_safetensors_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
tests_fuzz_safetensors_LDADD = src/tools/quantize/libmodel.la tests/fuzz/libdriver.la
tests_fuzz_safetensors_LDFLAGS = $(fuzz_ldflags)
endif

if HAVE_TRAINER
test_programs += tests/fuzz/idx
tests_fuzz_idx_SOURCES = tests/fuzz/idx.c examples/mnist/idx.c
tests_fuzz_idx_CFLAGS = $(AM_CFLAGS) $(ZLIB_CFLAGS)
tests_fuzz_idx_LDADD = tests/fuzz/libdriver.la $(ZLIB_LIBS)
tests_fuzz_idx_LDFLAGS = $(fuzz_ldflags)
endif
