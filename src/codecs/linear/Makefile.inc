libgsq_la_SOURCES += \
	src/codecs/linear/grid.c src/codecs/linear/grid.h \
	src/codecs/linear/list.c \
	src/codecs/linear/orthonormal.c src/codecs/linear/orthonormal.h \
	src/codecs/linear/powersgd.c src/codecs/linear/powersgd.h \
	src/codecs/linear/step.c src/codecs/linear/step.h

scalar_kernels += src/kernels/scalar/linear.c
vector_kernels += src/kernels/vector/linear.c
kernel_headers += src/kernels/linear.h src/kernels/avx2/linear_vec.h \
	src/kernels/avx512/linear_vec.h src/kernels/neon/linear_vec.h
kernel_tests += tests/kernels/linear_cases.c
