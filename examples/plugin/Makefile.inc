# The script builds the example as a user would.
EXTRA_DIST += examples/plugin/example_codecs.c
test_scripts += tests/codecs/plugin.sh
check_PROGRAMS += tests/codecs/plugin_user tests/message/user
tests_codecs_plugin_user_SOURCES = tests/codecs/plugin_user.c
tests_codecs_plugin_user_LDADD = libgradsqueeze.la $(MPI_LIBS) -lm
tests_message_user_SOURCES = tests/message/user.c
tests_message_user_LDADD = libgradsqueeze-core.la

test_programs += tests/codecs/plugin_mpi
tests_codecs_plugin_mpi_SOURCES = tests/codecs/plugin_mpi.c
tests_codecs_plugin_mpi_LDADD = tests/libparallel.la
