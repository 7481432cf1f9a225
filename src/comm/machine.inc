libgsq_la_SOURCES += \
	src/comm/cgroup.c src/comm/cgroup.h \
	src/comm/machine.c src/comm/machine.h \
	src/comm/workers.c src/comm/workers.h
