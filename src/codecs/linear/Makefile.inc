libgsq_la_SOURCES += \
	src/codecs/linear/list.c
