libgsq_core_la_SOURCES += \
	src/codecs/descriptor.c src/codecs/descriptor.h \
	src/codecs/registry.c src/codecs/registry.h \
	src/options/aliases.c src/options/aliases.h \
	src/options/build.c \
	src/options/canonical.c \
	src/options/keys.c src/options/keys.h \
	src/options/layers.h \
	src/options/lookup.c \
	src/options/optimizer.c src/options/optimizer.h \
	src/options/options.c src/options/options.h \
	src/options/ranges.c \
	src/options/unused.c

test_programs += tests/options/rules tests/options/values tests/options/options \
	tests/codecs/registry
mpi_test_scripts += tests/options/info.sh tests/options/locale.sh
tests_options_rules_SOURCES = tests/options/rules.c
tests_options_rules_LDADD = tests/libunit.la
tests_options_values_SOURCES = tests/options/values.c
tests_options_values_LDADD = tests/libunit.la
tests_options_options_SOURCES = tests/options/options.c
tests_options_options_LDADD = tests/libunit.la
tests_codecs_registry_SOURCES = tests/codecs/registry.c tests/codecs/registry_sample.h
tests_codecs_registry_LDADD = tests/libunit.la
EXTRA_tests_codecs_registry_DEPENDENCIES = tests/codecs/registry_plugin.la

# Without -rpath, libtool makes no shared object of a library that is not installed.
check_LTLIBRARIES += tests/codecs/registry_plugin.la
tests_codecs_registry_plugin_la_SOURCES = tests/codecs/registry_plugin.c
tests_codecs_registry_plugin_la_LDFLAGS = -module -avoid-version -rpath /nowhere
