pkginclude_HEADERS += include/gradsqueeze/quant.h include/gradsqueeze/quant_mpi.h

libgsq_core_la_SOURCES += \
	src/quant/calibrator.c src/quant/calibrator.h \
	src/quant/calibrator_merge.c \
	src/quant/call.h \
	src/quant/distill.c \
	src/quant/fake.c \
	src/quant/gptq.c \
	src/quant/gram.c src/quant/gram.h \
	src/quant/hessian.c src/quant/hessian.h \
	src/quant/histogram.c src/quant/histogram.h \
	src/quant/lapack.c src/quant/lapack.h \
	src/quant/mapping.c src/quant/mapping.h \
	src/quant/metrics.c src/quant/metrics.h \
	src/quant/pack.c src/quant/pack.h \
	src/quant/prune.c src/quant/prune.h \
	src/quant/qtensor.c src/quant/qtensor.h \
	src/quant/quantizer.c src/quant/quantizer.h \
	src/quant/range.c src/quant/range.h \
	src/quant/recipe.c src/quant/recipe.h \
	src/quant/reconstruct.c src/quant/reconstruct.h \
	src/quant/report.c \
	src/quant/scaler.c \
	src/quant/scheme.c src/quant/scheme.h \
	src/quant/source.c src/quant/source.h \
	src/quant/table.c src/quant/table.h

scalar_kernels += src/kernels/scalar/quant.c src/kernels/scalar/quant_feedback.c \
	src/kernels/scalar/quant_rounding.c
vector_kernels += src/kernels/vector/quant.c src/kernels/vector/quant_feedback.c \
	src/kernels/vector/quant_rounding.c
kernel_headers += src/kernels/quant.h src/kernels/quant_feedback.h src/kernels/quant_rounding.h \
	src/kernels/avx2/quant_vec.h
kernel_tests += tests/kernels/quant_cases.c

test_programs += tests/quant/calibration tests/quant/gptq tests/quant/models tests/quant/tensors \
	tests/quant/training
mpi_test_programs += tests/quant/merge_mpi
tests_quant_calibration_SOURCES = tests/quant/calibration.c tests/quant/support.h
tests_quant_calibration_LDADD = tests/libunit.la
tests_quant_gptq_SOURCES = tests/quant/gptq.c tests/quant/support.h
tests_quant_gptq_LDADD = tests/libunit.la
tests_quant_merge_mpi_SOURCES = tests/quant/merge_mpi.c tests/quant/support.h
tests_quant_merge_mpi_LDADD = tests/libparallel.la
tests_quant_models_SOURCES = tests/quant/models.c tests/quant/support.h
tests_quant_models_LDADD = tests/libunit.la
tests_quant_tensors_SOURCES = tests/quant/tensors.c tests/quant/support.h
tests_quant_tensors_LDADD = tests/libunit.la
tests_quant_training_SOURCES = tests/quant/training.c tests/quant/support.h
tests_quant_training_LDADD = tests/libunit.la
