libgsq_la_SOURCES += \
	src/codecs/sparse/list.c
