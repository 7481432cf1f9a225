ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include -I$(top_srcdir)/src -I$(top_srcdir)/tests \
	$(MPI_CFLAGS) $(HWLOC_CFLAGS) $(XXHASH_CFLAGS) $(CHECK_CFLAGS)
# Contraction would fuse a multiply and an add on some CPUs only, and ranks must get equal bytes.
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -ffp-contract=off $(TUNING_CFLAGS) $(WARN_CFLAGS)
AM_CXXFLAGS = -std=c++17 -pthread -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX $(WARN_CXXFLAGS)

include_HEADERS = include/gradsqueeze.h include/gradsqueeze.hpp
pkginclude_HEADERS = include/gradsqueeze/types.h include/gradsqueeze/codec.h \
	include/gradsqueeze/codec_sparse.h include/gradsqueeze/codec_linear.h \
	include/gradsqueeze/error.hpp include/gradsqueeze/owner.hpp include/gradsqueeze/tensors.hpp

# The core, which needs no MPI. Tools and tests that need hidden symbols link the libgsq forms.
noinst_LTLIBRARIES = libgsq-core.la
libgsq_core_la_SOURCES =
libgsq_core_la_LIBADD = $(HWLOC_LIBS) $(XXHASH_LIBS) $(ICONV_LIBS) -lm -ldl

lib_LTLIBRARIES = libgradsqueeze-core.la
libgradsqueeze_core_la_SOURCES =
libgradsqueeze_core_la_LIBADD = libgsq-core.la
libgradsqueeze_core_la_LDFLAGS = -version-info $(CORE_VERSION) -no-undefined

pkgconfig_DATA = gradsqueeze-core.pc

# Kernel sources: the plain reference, and those compiled once for each instruction set.
scalar_kernels =
vector_kernels =
kernel_headers =
kernel_tests =

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
test_programs =
test_scripts =
mpi_test_programs =
mpi_test_scripts =
EXTRA_DIST = LICENSE abi debian scripts
CLEANFILES =

include src/base/Makefile.inc
include src/sys/Makefile.inc
include src/kernels/Makefile.inc
include src/gpu/Makefile.inc
include src/codecs/Makefile.inc
include src/codecs/block/Makefile.inc
include src/codecs/sparse/Makefile.inc
include src/codecs/linear/Makefile.inc
include src/quant/Makefile.inc
include src/tensor/Makefile.inc
include src/encode/Makefile.inc
include src/options/Makefile.inc
include src/state/Makefile.inc
include src/policy/Makefile.inc
include src/message/Makefile.inc
include src/checkpoint/Makefile.inc
include src/tools/quantize/Makefile.inc

if HAVE_MPI
# The whole library. It holds the core, so a program links only one of the two.
noinst_LTLIBRARIES += libgsq.la
libgsq_la_SOURCES =
libgsq_la_LIBADD = libgsq-core.la $(MPI_LIBS)

lib_LTLIBRARIES += libgradsqueeze.la
libgradsqueeze_la_SOURCES =
libgradsqueeze_la_LIBADD = libgsq.la
libgradsqueeze_la_LDFLAGS = -version-info $(LIBRARY_VERSION) -no-undefined

pkgconfig_DATA += gradsqueeze.pc
cmakedir = $(libdir)/cmake/gradsqueeze
cmake_DATA = cmake/gradsqueeze-config.cmake cmake/gradsqueeze-config-version.cmake
endif

include src/transport/Makefile.inc
include src/shm/Makefile.inc
include src/coll/Makefile.inc
include src/observe/Makefile.inc
include src/reduce/Makefile.inc
include src/core/Makefile.inc

if HAVE_MPI
include src/dropin/Makefile.inc
include src/tools/Makefile.inc
include examples/Makefile.inc
include simulation/Makefile.inc
include tests/cxx/Makefile.inc
endif

include man/Makefile.inc
include tests/Makefile.inc

# Pages, and sources that make does not build, are distributed without being listed.
dist-hook:
	cd $(srcdir) && find *.md *.toml *.py docs examples python tests \
	    \( -name '.*' -o -name __pycache__ -o -name '*.egg-info' -o -path python/build \) -prune \
	    -o -type f \( -path 'docs/*' -o -path 'python/*' -o -name '*.md' -o -name '*.py' \
	    -o -name '*.toml' -o -name '*.[ch]' -o -name '*.cpp' -o -name '*.f90' \
	    -o -name CMakeLists.txt \) -print 2>/dev/null | \
	while read -r file; do \
	    copy='$(abs_builddir)/$(distdir)'/$$file; \
	    test -f "$$copy" || { $(MKDIR_P) "$${copy%/*}" && cp -p "$$file" "$$copy"; } || exit; \
	done
