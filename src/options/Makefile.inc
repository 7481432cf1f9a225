libgsq_core_la_SOURCES += \
	src/options/aliases.c src/options/aliases.h \
	src/options/build.c src/options/build.h \
	src/options/canonical.c src/options/canonical.h \
	src/options/keys.c src/options/keys.h \
	src/options/layers.c src/options/layers.h \
	src/options/lookup.c src/options/lookup.h \
	src/options/optimizer.c src/options/optimizer.h \
	src/options/options.c src/options/options.h \
	src/options/ranges.c src/options/ranges.h \
	src/options/settings.h \
	src/options/unused.c src/options/unused.h

test_programs += tests/options/rules tests/options/values tests/options/options
mpi_test_scripts += tests/options/info.sh tests/options/locale.sh
tests_options_rules_SOURCES = tests/options/rules.c
tests_options_rules_LDADD = tests/libunit.la
tests_options_values_SOURCES = tests/options/values.c
tests_options_values_LDADD = tests/libunit.la
tests_options_options_SOURCES = tests/options/options.c
tests_options_options_LDADD = tests/libunit.la
