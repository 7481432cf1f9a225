libgsq_core_la_SOURCES += \
	src/encode/block.c src/encode/block.h \
	src/encode/linear.c src/encode/linear.h \
	src/encode/sparse.c src/encode/sparse.h
