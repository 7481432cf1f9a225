libgsq_core_la_SOURCES += \
	src/base/c_locale.h \
	src/base/clock.h \
	src/base/error.c src/base/error.h \
	src/base/hash.h \
	src/base/json.c src/base/json.h \
	src/base/memory.c src/base/memory.h \
	src/base/names.c src/base/names.h \
	src/base/numbers.h \
	src/base/rules.c src/base/rules.h \
	src/base/rules_file.c src/base/rules_file.h \
	src/base/tensor.c src/base/tensor.h \
	src/base/terminal.h \
	src/base/utf8.h \
	src/base/values.c src/base/values.h
