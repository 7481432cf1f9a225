if HAVE_CXX
test_programs += tests/cxx/wrapper_mpi
tests_cxx_wrapper_mpi_SOURCES = tests/cxx/wrapper_mpi.cpp $(gpu_program)
tests_cxx_wrapper_mpi_LDADD = tests/libjob.la

test_scripts += tests/cxx/unwind.sh
check_PROGRAMS += tests/cxx/unwind
tests_cxx_unwind_SOURCES = tests/cxx/unwind.cpp
tests_cxx_unwind_LDADD = libgradsqueeze.la $(MPI_LIBS)
endif
