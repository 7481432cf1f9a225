libgsq_core_la_SOURCES += \
	src/codecs/built_in.c src/codecs/built_in.h \
	src/codecs/descriptor.c src/codecs/descriptor.h \
	src/codecs/registry.c src/codecs/registry.h

test_programs += tests/codecs/contract
tests_codecs_contract_SOURCES = tests/codecs/contract.c
tests_codecs_contract_LDADD = tests/libunit.la

test_programs += tests/codecs/registry
tests_codecs_registry_SOURCES = tests/codecs/registry.c tests/codecs/registry_sample.h
tests_codecs_registry_LDADD = tests/libunit.la
EXTRA_tests_codecs_registry_DEPENDENCIES = tests/codecs/registry_plugin.la

# Without -rpath, libtool makes no shared object of a library that is not installed.
check_LTLIBRARIES += tests/codecs/registry_plugin.la
tests_codecs_registry_plugin_la_SOURCES = tests/codecs/registry_plugin.c
tests_codecs_registry_plugin_la_LDFLAGS = -module -avoid-version -rpath /nowhere
