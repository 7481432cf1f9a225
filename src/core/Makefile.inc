libgsq_la_SOURCES += \
	src/core/adaptive.c src/core/adaptive.h \
	src/core/budget.c src/core/budget.h \
	src/core/call.c src/core/call.h \
	src/core/claim.c src/core/claim.h \
	src/core/context.c src/core/context.h \
	src/core/control.c \
	src/core/environment.c src/core/environment.h \
	src/core/finite.c src/core/finite.h \
	src/core/headroom.c src/core/headroom.h \
	src/core/placement.c src/core/placement.h \
	src/core/plan.c src/core/plan.h \
	src/core/progress.c src/core/progress.h \
	src/core/quant_merge.c \
	src/core/queue.c src/core/queue.h \
	src/core/reduce.c \
	src/core/reduction.c src/core/reduction.h \
	src/core/ride.c src/core/ride.h \
	src/core/rollback.c src/core/rollback.h \
	src/core/routes.c src/core/routes.h \
	src/core/state.c src/core/state.h \
	src/core/stats.c \
	src/core/store.c src/core/store.h \
	src/core/survey.c src/core/survey.h \
	src/core/table.c src/core/table.h \
	src/core/trace.c src/core/trace.h \
	src/core/trace_file.c src/core/trace_file.h \
	src/core/tuner.c src/core/tuner.h

include src/core/checkpoint/Makefile.inc
include src/core/message/Makefile.inc
include tests/core/Makefile.inc
