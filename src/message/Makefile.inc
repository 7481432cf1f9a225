pkginclude_HEADERS += include/gradsqueeze/message.h

libgsq_core_la_SOURCES += \
	src/message/compressor.c \
	src/message/envelope.c src/message/envelope.h \
	src/message/fields.c src/message/fields.h \
	src/message/payload.c src/message/payload.h \
	src/message/receiver.c

test_programs += tests/message/compressor
tests_message_compressor_SOURCES = tests/message/compressor.c tests/message/support.h
tests_message_compressor_LDADD = tests/libunit.la

test_programs += tests/message/format
tests_message_format_SOURCES = tests/message/format.c
tests_message_format_LDADD = tests/libunit.la
