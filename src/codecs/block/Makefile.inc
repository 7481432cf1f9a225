libgsq_la_SOURCES += \
	src/codecs/block/list.c
