# Built only by scripts/simulate. SMPI loads its programs as modules, from a tree that was configured
# with its MPI; the probe is for the real one.
EXTRA_LTLIBRARIES = simulation/timing.la simulation/values.la
EXTRA_PROGRAMS = simulation/probe
CLEANFILES += $(EXTRA_LTLIBRARIES) $(EXTRA_PROGRAMS)
EXTRA_DIST += simulation/cluster.py simulation/report.py simulation/study.py

smpi_program = -module -avoid-version -shared -rpath /nowhere

# The functions that kernels.c and transport.c stand in for.
simulation_wraps = \
	-Wl,--wrap=gsq_array_alloc,--wrap=gsq_array_free \
	-Wl,--wrap=gsq_array_kernels_for,--wrap=gsq_block_kernels_for,--wrap=gsq_linear_kernels_for \
	-Wl,--wrap=gsq_selection_preview,--wrap=gsq_selection_absorb,--wrap=gsq_selection_choose \
	-Wl,--wrap=gsq_owners_scatter,--wrap=gsq_owners_reduce,--wrap=gsq_owners_collect \
	-Wl,--wrap=gsq_entries_encode,--wrap=gsq_entries_decode,--wrap=gsq_entries_scatter \
	-Wl,--wrap=gsq_transport_send,--wrap=gsq_transport_receive,--wrap=gsq_transport_poll

simulation_timing_la_SOURCES = simulation/kernels.c simulation/ledger.c simulation/sim.h \
	simulation/timing.c simulation/transport.c
simulation_timing_la_LIBADD = src/tools/bench/libbench.la libgsq.la
simulation_timing_la_LDFLAGS = $(smpi_program) $(simulation_wraps)

simulation_values_la_SOURCES = simulation/values.c
simulation_values_la_LIBADD = libgsq.la
simulation_values_la_LDFLAGS = $(smpi_program)

simulation_probe_SOURCES = simulation/probe.c
simulation_probe_LDADD = $(MPI_LIBS)
