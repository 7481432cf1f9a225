if BUILD_DROPIN
bin_PROGRAMS += gsq-run
gsq_run_SOURCES = src/tools/run/main.c src/tools/run/program.c src/tools/run/program.h
gsq_run_CPPFLAGS = $(AM_CPPFLAGS) $(gsq_run_folders)
EXTRA_gsq_run_DEPENDENCIES = libgradsqueeze-mpi.la
endif
gsq_run_folders = -DGSQ_BINDIR='"$(bindir)"' -DGSQ_LIBDIR='"$(libdir)"'
# Those and the version come from the command line, where dependency tracking does not see them.
$(gsq_run_OBJECTS): Makefile

bin_PROGRAMS += gsq-info
gsq_info_SOURCES = src/tools/info/main.c src/tools/info/gpus.c src/tools/info/gpus.h
gsq_info_LDADD = libgsq.la

# Everything in gsq-bench that does not call a reduction of the library.
noinst_LTLIBRARIES += src/tools/bench/libbench.la
src_tools_bench_libbench_la_SOURCES = \
	src/tools/bench/check.c src/tools/bench/check.h \
	src/tools/bench/data.c src/tools/bench/data.h \
	src/tools/bench/element.c src/tools/bench/element.h \
	src/tools/bench/gpu.c src/tools/bench/gpu.h \
	src/tools/bench/job.c src/tools/bench/job.h \
	src/tools/bench/machine.c src/tools/bench/machine.h \
	src/tools/bench/models.c src/tools/bench/models.h \
	src/tools/bench/plain.c src/tools/bench/plain.h \
	src/tools/bench/workload.c src/tools/bench/workload.h
src_tools_bench_libbench_la_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
src_tools_bench_libbench_la_LIBADD = $(MPI_LIBS) $(XXHASH_LIBS) -lm

bin_PROGRAMS += gsq-bench
gsq_bench_SOURCES = src/tools/bench/main.c \
	src/tools/bench/compare.c src/tools/bench/compare.h \
	src/tools/bench/probe.c src/tools/bench/probe.h \
	src/tools/bench/report.h src/tools/bench/report_json.c src/tools/bench/report_table.c \
	src/tools/bench/settings.c src/tools/bench/settings.h \
	src/tools/bench/variant.c src/tools/bench/variant.h
gsq_bench_LDADD = src/tools/bench/libbench.la libgsq.la

check_LTLIBRARIES += tests/tools/bench_plugin.la
tests_tools_bench_plugin_la_SOURCES = tests/tools/bench_plugin.c
tests_tools_bench_plugin_la_LDFLAGS = -module -avoid-version -shared -rpath /nowhere

test_scripts += tests/tools/bench.py
if HAVE_CXX
test_scripts += tests/tools/gpu.sh
endif
test_programs += tests/tools/bench_mpi
tests_tools_bench_mpi_SOURCES = tests/tools/bench_mpi.c
tests_tools_bench_mpi_LDADD = src/tools/bench/libbench.la tests/libparallel.la
