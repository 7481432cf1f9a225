libgsq_la_SOURCES += src/core/message/fields.c src/core/message/fields.h
