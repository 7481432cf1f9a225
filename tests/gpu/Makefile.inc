gpu_mock = tests/gpu/mock/driver.cpp tests/gpu/mock/emulator.cpp tests/gpu/mock/kernels.cpp
gpu_mock_headers = tests/gpu/emulator.hpp tests/gpu/mock/controls.h
gpu_program = tests/gpu/program.c tests/gpu/program.h
EXTRA_DIST += $(gpu_mock) $(gpu_mock_headers)

if HAVE_CXX
# Built apart from the rest: it needs the driver's own name, and sanitizers cannot follow coroutines.
check_SCRIPTS = tests/gpu/mock/libcuda.so.1
CLEANFILES += tests/gpu/mock/libcuda.so.1 $(gpu_mock_objects)
gpu_mock_objects = $(gpu_mock:.cpp=.mock)
SUFFIXES = .mock
.cpp.mock:
	$(AM_V_CXX)$(MKDIR_P) tests/gpu/mock && $(CXX) $(AM_CPPFLAGS) $(AM_CXXFLAGS) -O1 -fPIC \
		-fvisibility=hidden -ffp-contract=off -fno-strict-aliasing -U_FORTIFY_SOURCE -c $< -o $@
$(gpu_mock_objects): $(gpu_mock_headers) src/gpu/cuda.h src/gpu/task.h
tests/gpu/mock/kernels.mock: $(gpu_kernels)
tests/gpu/mock/libcuda.so.1: $(gpu_mock_objects)
	$(AM_V_CXXLD)$(CXX) -shared -pthread -Wl,-soname,libcuda.so.1 $(gpu_mock_objects) -ldl -o $@

test_programs += tests/gpu/kernels
tests_gpu_kernels_SOURCES = tests/gpu/kernels.c $(gpu_program) tests/gpu/cases.c tests/gpu/cases.h \
	tests/kernels/harness.c \
	tests/gpu/block_cases.c
tests_gpu_kernels_LDADD = tests/libunit.la

gpu_twins = tests/gpu/twins.c tests/gpu/twins.h $(gpu_program)

mpi_test_programs += tests/gpu/sums_mpi
tests_gpu_sums_mpi_SOURCES = tests/gpu/sums_mpi.c $(gpu_twins)
tests_gpu_sums_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/gpu/state_mpi
tests_gpu_state_mpi_SOURCES = tests/gpu/state_mpi.c $(gpu_twins)
tests_gpu_state_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/gpu/streams_mpi
tests_gpu_streams_mpi_SOURCES = tests/gpu/streams_mpi.c $(gpu_twins)
tests_gpu_streams_mpi_LDADD = tests/libjob.la

mpi_test_programs += tests/gpu/memory_mpi
tests_gpu_memory_mpi_SOURCES = tests/gpu/memory_mpi.c $(gpu_twins)
tests_gpu_memory_mpi_LDADD = tests/libjob.la

test_scripts += tests/gpu/declarations.sh
mpi_test_scripts += tests/gpu/waits.sh
endif
