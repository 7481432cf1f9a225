libgsq_core_la_SOURCES += \
	src/observe/stats.c src/observe/stats.h \
	src/observe/stats_json.c src/observe/stats_json.h \
	src/observe/summary.c src/observe/summary.h \
	src/observe/trace.c src/observe/trace.h \
	src/observe/trace_file.c src/observe/trace_file.h \
	src/observe/watchdog.c src/observe/watchdog.h

if HAVE_JANSSON
mpi_test_programs += tests/observe/observe_mpi
tests_observe_observe_mpi_SOURCES = tests/observe/observe_mpi.c
tests_observe_observe_mpi_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
tests_observe_observe_mpi_LDADD = tests/libjob.la $(JANSSON_LIBS)
endif
