libgsq_core_la_SOURCES += \
	src/codecs/sparse/cutoff.c src/codecs/sparse/cutoff.h \
	src/codecs/sparse/entries.c src/codecs/sparse/entries.h \
	src/codecs/sparse/selection.c src/codecs/sparse/selection.h \
	src/codecs/sparse/topk.c src/codecs/sparse/topk.h

test_programs += tests/codecs/sparse
tests_codecs_sparse_SOURCES = tests/codecs/sparse.c tests/codecs/sparse_reference.h
tests_codecs_sparse_LDADD = tests/libunit.la
