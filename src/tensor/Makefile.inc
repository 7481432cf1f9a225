libgsq_core_la_SOURCES += \
	src/tensor/access.c src/tensor/access.h \
	src/tensor/compute.c src/tensor/compute.h \
	src/tensor/finite.c src/tensor/finite.h \
	src/tensor/item.h \
	src/tensor/values.c src/tensor/values.h
