# The script builds the example as a user would.
EXTRA_DIST += examples/plugin/example_codecs.c
test_scripts += tests/core/plugin.sh
check_PROGRAMS += tests/core/plugin_user tests/core/message_user
tests_core_plugin_user_SOURCES = tests/core/plugin_user.c
tests_core_plugin_user_LDADD = libgradsqueeze.la $(MPI_LIBS) -lm
tests_core_message_user_SOURCES = tests/core/message_user.c
tests_core_message_user_LDADD = libgradsqueeze.la

test_programs += tests/core/plugin_mpi
tests_core_plugin_mpi_SOURCES = tests/core/plugin_mpi.c
tests_core_plugin_mpi_LDADD = tests/libparallel.la
