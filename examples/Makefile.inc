noinst_PROGRAMS += examples/minimal
examples_minimal_SOURCES = examples/minimal.c
examples_minimal_LDADD = libgradsqueeze.la $(MPI_LIBS)

if HAVE_TRAINER
# What the trainers share: data, network, optimizer and loop. It knows nothing of gradsqueeze.
noinst_LTLIBRARIES += examples/mnist/libmnist.la
examples_mnist_libmnist_la_SOURCES = \
	examples/mnist/blas.c examples/mnist/blas.h \
	examples/mnist/dataset.c examples/mnist/dataset.h \
	examples/mnist/flags.c examples/mnist/flags.h \
	examples/mnist/idx.c examples/mnist/idx.h \
	examples/mnist/network.c examples/mnist/network.h \
	examples/mnist/optimizer.c examples/mnist/optimizer.h \
	examples/mnist/problem.h examples/mnist/random.h \
	examples/mnist/report.c examples/mnist/report.h \
	examples/mnist/training.h examples/mnist/training_loop.c examples/mnist/training_setup.c
examples_mnist_libmnist_la_CFLAGS = $(AM_CFLAGS) $(BLAS_CFLAGS) $(ZLIB_CFLAGS) -ftree-vectorize
examples_mnist_libmnist_la_LIBADD = $(BLAS_LIBS) $(ZLIB_LIBS) $(MPI_LIBS) -lm

noinst_PROGRAMS += examples/mnist/train_plain
examples_mnist_train_plain_SOURCES = examples/mnist/train_plain.c
examples_mnist_train_plain_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
examples_mnist_train_plain_LDADD = examples/mnist/libmnist.la

noinst_PROGRAMS += examples/mnist/train
examples_mnist_train_SOURCES = examples/mnist/train.c \
	examples/mnist/checkpoint.c examples/mnist/checkpoint.h
examples_mnist_train_CFLAGS = $(AM_CFLAGS) $(ZLIB_CFLAGS)
examples_mnist_train_LDADD = examples/mnist/libmnist.la libgradsqueeze.la

test_scripts += tests/examples/trainers.py
test_programs += tests/examples/dataset tests/examples/network
tests_examples_dataset_SOURCES = tests/examples/dataset.c
tests_examples_dataset_CFLAGS = $(AM_CFLAGS) $(ZLIB_CFLAGS)
tests_examples_dataset_LDADD = examples/mnist/libmnist.la tests/libunit.la
tests_examples_network_SOURCES = tests/examples/network.c
tests_examples_network_LDADD = examples/mnist/libmnist.la tests/libunit.la

noinst_PROGRAMS += examples/quantize/tour
examples_quantize_tour_SOURCES = examples/quantize/tour.c \
	examples/quantize/lab.c examples/quantize/lab.h
examples_quantize_tour_CFLAGS = $(AM_CFLAGS) $(BLAS_CFLAGS) -ftree-vectorize
examples_quantize_tour_LDADD = examples/mnist/libmnist.la libgradsqueeze.la
test_scripts += tests/tools/quantize_tour.py
endif

include examples/plugin/Makefile.inc
