libgsq_la_SOURCES += \
	src/base/c_locale.h \
	src/base/names.c src/base/names.h \
	src/base/rules.c src/base/rules.h src/base/rules_file.c \
	src/base/values.c src/base/values.h
