pkginclude_HEADERS += include/gradsqueeze/message.h

libgsq_la_SOURCES += \
	src/core/message/block.c \
	src/core/message/compressor.c \
	src/core/message/envelope.c src/core/message/envelope.h \
	src/core/message/exact.c \
	src/core/message/fields.c src/core/message/fields.h \
	src/core/message/kinds.h \
	src/core/message/linear.c \
	src/core/message/payload.c src/core/message/payload.h \
	src/core/message/receiver.c \
	src/core/message/sparse.c

test_programs += tests/core/message
tests_core_message_SOURCES = tests/core/message.c tests/core/message_support.h
tests_core_message_LDADD = tests/libunit.la

test_programs += tests/core/message_format
tests_core_message_format_SOURCES = tests/core/message_format.c
tests_core_message_format_LDADD = tests/libunit.la
