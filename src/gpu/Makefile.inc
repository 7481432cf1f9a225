libgsq_core_la_SOURCES += \
	src/gpu/block.c src/gpu/block.h \
	src/gpu/cuda.h \
	src/gpu/device.c src/gpu/device.h \
	src/gpu/driver.c src/gpu/driver.h \
	src/gpu/kernel_list.h \
	src/gpu/selftest.c src/gpu/selftest.h \
	src/gpu/task.h

gpu_kernels = src/gpu/kernels.cu src/gpu/task.h \
	src/gpu/kernels/block.cuh \
	src/gpu/kernels/codecs.cuh \
	src/gpu/kernels/lanes.cuh \
	src/gpu/kernels/rotation.cuh \
	src/gpu/kernels/rows.cuh \
	src/gpu/kernels/simt.cuh
EXTRA_DIST += $(gpu_kernels) src/gpu/nvcc-flags src/gpu/nvcc-targets

noinst_LTLIBRARIES += libimage.la
libgsq_core_la_LIBADD += libimage.la
libimage_la_SOURCES = src/gpu/image.c
libimage_la_CPPFLAGS = $(AM_CPPFLAGS)

# nvcc-flags keeps the CPU's arithmetic. scripts/gpu-check reads it too.
if HAVE_NVCC
libimage_la_CPPFLAGS += -DGSQ_GPU_FATBIN='"src/gpu/kernels.fatbin"'
CLEANFILES += src/gpu/kernels.fatbin
$(libimage_la_OBJECTS): src/gpu/kernels.fatbin
src/gpu/kernels.fatbin: $(gpu_kernels) src/gpu/nvcc-flags
	$(AM_V_GEN)$(MKDIR_P) src/gpu && $(NVCC) $$(cat $(srcdir)/src/gpu/nvcc-flags) $(NVCCFLAGS) \
		$(WARN_NVCCFLAGS) -I$(top_srcdir)/include -I$(top_srcdir)/src \
		$(srcdir)/src/gpu/kernels.cu -o $@
endif

include tests/gpu/Makefile.inc
