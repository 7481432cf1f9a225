if HAVE_JANSSON
# Parsing and planning, without any file access.
noinst_LTLIBRARIES += src/tools/quantize/libmodel.la
src_tools_quantize_libmodel_la_SOURCES = \
	src/tools/quantize/entry.c src/tools/quantize/entry.h \
	src/tools/quantize/header.c src/tools/quantize/header.h \
	src/tools/quantize/members.c src/tools/quantize/members.h \
	src/tools/quantize/model.c src/tools/quantize/model.h \
	src/tools/quantize/model_plan.c src/tools/quantize/model_read.c \
	src/tools/quantize/slab.c src/tools/quantize/slab.h
src_tools_quantize_libmodel_la_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
src_tools_quantize_libmodel_la_LIBADD = $(JANSSON_LIBS)

bin_PROGRAMS += gsq-quantize
gsq_quantize_SOURCES = src/tools/quantize/main.c \
	src/tools/quantize/convert.c src/tools/quantize/convert.h \
	src/tools/quantize/draft.c src/tools/quantize/draft.h \
	src/tools/quantize/files.h src/tools/quantize/input.c src/tools/quantize/output.c \
	src/tools/quantize/folder.c src/tools/quantize/folder.h \
	src/tools/quantize/job.c src/tools/quantize/job.h \
	src/tools/quantize/model_write.c src/tools/quantize/model_write.h \
	src/tools/quantize/report.c src/tools/quantize/report.h \
	src/tools/quantize/shards.c src/tools/quantize/shards.h
gsq_quantize_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
gsq_quantize_LDADD = src/tools/quantize/libmodel.la libgsq-core.la

test_scripts += tests/tools/quantize.py
test_programs += tests/tools/quantize_header
tests_tools_quantize_header_SOURCES = tests/tools/quantize_header.c
tests_tools_quantize_header_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
tests_tools_quantize_header_LDADD = src/tools/quantize/libmodel.la tests/libunit.la
endif
EXTRA_DIST += tests/golden/quantize-plain.safetensors tests/golden/quantize-v1.safetensors
