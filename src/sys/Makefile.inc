libgsq_core_la_SOURCES += \
	src/sys/cgroup.c src/sys/cgroup.h \
	src/sys/launcher.h \
	src/sys/machine.c src/sys/machine.h \
	src/sys/workers.c src/sys/workers.h

test_programs += tests/sys/cgroup tests/sys/machine tests/sys/workers
tests_sys_cgroup_SOURCES = tests/sys/cgroup.c
tests_sys_cgroup_LDADD = tests/libunit.la
tests_sys_machine_SOURCES = tests/sys/machine.c
tests_sys_machine_LDADD = tests/libunit.la
tests_sys_workers_SOURCES = tests/sys/workers.c
tests_sys_workers_LDADD = tests/libunit.la
