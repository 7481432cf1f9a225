libgsq_la_SOURCES += \
	src/codecs/block/common.c src/codecs/block/common.h \
	src/codecs/block/list.c \
	src/codecs/block/none.c \
	src/codecs/block/fp16.c \
	src/codecs/block/bf16.c \
	src/codecs/block/int8.c \
	src/codecs/block/int4.c \
	src/codecs/block/onebit.c
