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
	src/dropin/choice.c src/dropin/choice.h \
	src/dropin/company.c src/dropin/company.h \
	src/dropin/contexts.c src/dropin/contexts.h \
	src/dropin/courier.c src/dropin/courier.h \
	src/dropin/device.c src/dropin/device.h \
	src/dropin/entry.c \
	src/dropin/fortran.c \
	src/dropin/job.c src/dropin/job.h \
	src/dropin/peers.c src/dropin/peers.h \
	src/dropin/plain.c src/dropin/plain.h \
	src/dropin/records.c src/dropin/records.h \
	src/dropin/reduce.c src/dropin/reduce.h \
	src/dropin/report.c src/dropin/report.h \
	src/dropin/reserve.c src/dropin/reserve.h \
	src/dropin/stand_in.c src/dropin/stand_in.h \
	src/dropin/waits.c \
	src/dropin/witness.h
src_dropin_libdropin_la_LIBADD = src/dropin/libinference.la

# What works out which sums are gradients, and which tensors. It makes no MPI call.
noinst_LTLIBRARIES += src/dropin/libinference.la
src_dropin_libinference_la_SOURCES = \
	src/dropin/checks.c src/dropin/checks.h \
	src/dropin/cycle.c src/dropin/cycle.h \
	src/dropin/persistence.c src/dropin/persistence.h \
	src/dropin/sample.c src/dropin/sample.h \
	src/dropin/sum.h

noinst_PROGRAMS += tests/dropin/overhead
tests_dropin_overhead_SOURCES = tests/dropin/overhead.c
tests_dropin_overhead_LDADD = libgsq.la

test_programs += tests/dropin/inference
tests_dropin_inference_SOURCES = tests/dropin/inference.c
tests_dropin_inference_LDADD = src/dropin/libinference.la tests/libunit.la

test_programs += tests/dropin/failures_mpi
tests_dropin_failures_mpi_SOURCES = tests/dropin/failures_mpi.c
tests_dropin_failures_mpi_LDADD = src/dropin/libdropin.la tests/libparallel.la
tests_dropin_failures_mpi_LDFLAGS = -Wl,--wrap=gsq_allreduce

test_programs += tests/dropin/shortage_mpi
tests_dropin_shortage_mpi_SOURCES = tests/dropin/shortage_mpi.c $(allocation_sources)
tests_dropin_shortage_mpi_LDADD = src/dropin/libdropin.la tests/libparallel.la
tests_dropin_shortage_mpi_LDFLAGS = $(allocation_flags) \
	-Wl,--wrap=pthread_create,--wrap=gsq_warn,--wrap=PMPI_Init_thread,--wrap=PMPI_Finalize

check_PROGRAMS += tests/dropin/guest tests/dropin/tiny
tests_dropin_guest_SOURCES = tests/dropin/guest.c tests/dropin/guest.h \
	tests/dropin/concurrency.c tests/dropin/exactness.c tests/dropin/identity.c \
	tests/dropin/unbiased.c
tests_dropin_guest_LDADD = tests/libparallel.la
tests_dropin_tiny_SOURCES = tests/dropin/tiny.c
tests_dropin_tiny_LDADD = $(MPI_LIBS)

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
