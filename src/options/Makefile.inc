libgsq_la_SOURCES += \
	src/base/c_locale.h \
	src/base/names.c src/base/names.h \
	src/base/rules.c src/base/rules.h src/base/rules_file.c \
	src/base/values.c src/base/values.h \
	src/codecs/descriptor.c src/codecs/descriptor.h \
	src/codecs/registry.c src/codecs/registry.h \
	src/options/build.c \
	src/options/canonical.c \
	src/options/keys.c src/options/keys.h \
	src/options/layers.h \
	src/options/lookup.c \
	src/options/options.c src/options/options.h \
	src/options/ranges.c
