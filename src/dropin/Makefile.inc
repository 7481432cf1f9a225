pkginclude_HEADERS += include/gradsqueeze/hint.h

if BUILD_DROPIN
# It holds a hidden copy of the library, so a program may use any libgradsqueeze beside it.
lib_LTLIBRARIES += libgradsqueeze-mpi.la
libgradsqueeze_mpi_la_SOURCES =
libgradsqueeze_mpi_la_LIBADD = src/dropin/libdropin.la libgsq.la
libgradsqueeze_mpi_la_LDFLAGS = -shared -version-info $(DROPIN_VERSION) -no-undefined \
	-export-symbols-regex '^(MPI_|mpi_|gsq_dropin_hint$$)'

noinst_LTLIBRARIES += src/dropin/libdropin.la
src_dropin_libdropin_la_SOURCES = \
	src/dropin/async/request.c src/dropin/async/request.h \
	src/dropin/async/worker.c src/dropin/async/worker.h \
	src/dropin/compress/communicator.c src/dropin/compress/communicator.h \
	src/dropin/compress/contexts.c src/dropin/compress/contexts.h \
	src/dropin/compress/decision.c src/dropin/compress/decision.h \
	src/dropin/compress/fallback.c src/dropin/compress/fallback.h \
	src/dropin/compress/library_call.c src/dropin/compress/library_call.h \
	src/dropin/compress/operation.c src/dropin/compress/operation.h \
	src/dropin/compress/pipeline.c src/dropin/compress/pipeline.h \
	src/dropin/compress/records.c src/dropin/compress/records.h \
	src/dropin/compress/reduce.c src/dropin/compress/reduce.h \
	src/dropin/compress/report.c src/dropin/compress/report.h \
	src/dropin/compress/route.c src/dropin/compress/route.h \
	src/dropin/compress/sample_exchange.c src/dropin/compress/sample_exchange.h \
	src/dropin/entry/allreduce.c \
	src/dropin/entry/fortran.c \
	src/dropin/entry/init.c src/dropin/entry/init.h \
	src/dropin/entry/options.c src/dropin/entry/options.h \
	src/dropin/entry/preflight.c src/dropin/entry/preflight.h \
	src/dropin/entry/waits.c \
	src/dropin/job.c src/dropin/job.h \
	src/dropin/marker.h \
	src/dropin/staging/device.c src/dropin/staging/device.h \
	src/dropin/staging/host_regions.c src/dropin/staging/host_regions.h \
	src/dropin/staging/plain.c src/dropin/staging/plain.h \
	src/dropin/sum.h
src_dropin_libdropin_la_LIBADD = src/dropin/libinference.la

# What works out which sums are gradients, and which tensors. It makes no MPI call.
noinst_LTLIBRARIES += src/dropin/libinference.la
src_dropin_libinference_la_SOURCES = \
	src/dropin/inference/check_schedule.c src/dropin/inference/check_schedule.h \
	src/dropin/inference/cycle.c src/dropin/inference/cycle.h \
	src/dropin/inference/drift.c src/dropin/inference/drift.h \
	src/dropin/inference/fingerprint.c src/dropin/inference/fingerprint.h \
	src/dropin/inference/sample.c src/dropin/inference/sample.h \
	src/dropin/inference/trial.c src/dropin/inference/trial.h

noinst_PROGRAMS += tests/dropin/overhead
tests_dropin_overhead_SOURCES = tests/dropin/overhead.c
tests_dropin_overhead_LDADD = libgsq.la

noinst_PROGRAMS += tests/dropin/steps
tests_dropin_steps_SOURCES = tests/dropin/steps.c
tests_dropin_steps_LDADD = $(MPI_LIBS)

test_programs += tests/dropin/inference
tests_dropin_inference_SOURCES = tests/dropin/inference.c
tests_dropin_inference_LDADD = src/dropin/libinference.la tests/libunit.la

test_programs += tests/dropin/host_regions
tests_dropin_host_regions_SOURCES = tests/dropin/host_regions.c
tests_dropin_host_regions_LDADD = src/dropin/libdropin.la tests/libunit.la

test_programs += tests/dropin/failures_mpi
tests_dropin_failures_mpi_SOURCES = tests/dropin/failures_mpi.c
tests_dropin_failures_mpi_LDADD = src/dropin/libdropin.la tests/libparallel.la
tests_dropin_failures_mpi_LDFLAGS = -Wl,--wrap=gsq_request_outcome

test_programs += tests/dropin/round_trips_mpi
tests_dropin_round_trips_mpi_SOURCES = tests/dropin/round_trips_mpi.c
tests_dropin_round_trips_mpi_LDADD = src/dropin/libdropin.la tests/libparallel.la
tests_dropin_round_trips_mpi_LDFLAGS = -Wl,--wrap=MPI_Isend,--wrap=PMPI_Iallreduce \
	-Wl,--wrap=gsq_request_enqueue,--wrap=gsq_progress_poll

test_programs += tests/dropin/shortage_mpi
tests_dropin_shortage_mpi_SOURCES = tests/dropin/shortage_mpi.c $(allocation_sources)
tests_dropin_shortage_mpi_LDADD = src/dropin/libdropin.la tests/libparallel.la
tests_dropin_shortage_mpi_LDFLAGS = $(allocation_flags) \
	-Wl,--wrap=pthread_create,--wrap=gsq_warn,--wrap=PMPI_Init_thread,--wrap=PMPI_Finalize

check_PROGRAMS += tests/dropin/preloaded tests/dropin/tiny
tests_dropin_preloaded_SOURCES = tests/dropin/preloaded.c tests/dropin/preloaded.h \
	tests/dropin/concurrency.c tests/dropin/exactness.c tests/dropin/identity.c \
	tests/dropin/unbiased.c
tests_dropin_preloaded_LDADD = tests/libparallel.la
tests_dropin_tiny_SOURCES = tests/dropin/tiny.c
tests_dropin_tiny_LDADD = $(MPI_LIBS)

test_programs += tests/dropin/threads_mpi
tests_dropin_threads_mpi_SOURCES = tests/dropin/threads_mpi.c $(tests_dropin_preloaded_SOURCES)
tests_dropin_threads_mpi_LDADD = src/dropin/libdropin.la tests/libparallel.la

if HAVE_CXX
# With the drop-in linked in, so that it has the mock's kernels in a build without nvcc too.
check_PROGRAMS += tests/dropin/gpu
tests_dropin_gpu_SOURCES = tests/dropin/gpu.c $(gpu_program)
tests_dropin_gpu_LDADD = src/dropin/libdropin.la tests/libparallel.la
check_PROGRAMS += tests/dropin/gpu_tiny
tests_dropin_gpu_tiny_SOURCES = tests/dropin/gpu_tiny.c $(gpu_program)
tests_dropin_gpu_tiny_LDADD = libgsq.la
test_scripts += tests/dropin/gpu.sh
endif

test_scripts += tests/dropin/sums.sh tests/dropin/launch.sh tests/dropin/other-mpi.sh \
	tests/dropin/fortran.sh tests/dropin/mpi4py.sh
if HAVE_TRAINER
test_scripts += tests/dropin/trainer.sh
endif
endif
EXTRA_DIST += tests/dropin/common.sh
