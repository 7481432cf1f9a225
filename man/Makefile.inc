# Generated from --help and the headers. A release archive holds them, and so needs no Python.
api_pages = man/gradsqueeze.3 man/gradsqueeze-codec.3 man/gradsqueeze-codec_linear.3 \
	man/gradsqueeze-codec_sparse.3 man/gradsqueeze-endpoint.3 man/gradsqueeze-hint.3 \
	man/gradsqueeze-message.3 man/gradsqueeze-quant.3 man/gradsqueeze-quant_mpi.3 man/gradsqueeze-types.3
pages = $(api_pages) man/gsq-bench.1 man/gsq-info.1 man/gsq-quantize.1 man/gsq-run.1
EXTRA_DIST += man/generate.py $(pages)
MAINTAINERCLEANFILES = $(pages)

$(api_pages): $(include_HEADERS) $(pkginclude_HEADERS)
man/gsq-bench.1: src/tools/bench/main.c src/tools/bench/settings.c
man/gsq-info.1: src/tools/info/main.c
man/gsq-quantize.1: src/tools/quantize/main.c
man/gsq-run.1: src/tools/run/main.c
$(pages): man/generate.py configure.ac
	$(AM_V_GEN)$(PYTHON) $(srcdir)/man/generate.py $(srcdir) $(VERSION) $@

if INSTALL_MAN
man_MANS = $(api_pages)
if HAVE_MPI
man_MANS += man/gsq-bench.1 man/gsq-info.1
endif
if HAVE_JANSSON
man_MANS += man/gsq-quantize.1
endif
if BUILD_DROPIN
man_MANS += man/gsq-run.1
endif
all-local: $(man_MANS)

# `man gsq_allreduce` opens the page whose NAME section lists that function.
each_function = for page in $(api_pages); do \
	test -f $$page || page=$(srcdir)/$$page; \
	for function in $$(sed -n '/^\.SH NAME/{n;s/ \\-.*//;s/^[^ ]*//;s/,//g;p;}' $$page); do \
	link='$(DESTDIR)$(man3dir)'/$$function.3;

install-data-hook:
	$(each_function) rm -f "$$link" && $(LN_S) $${page##*/} "$$link" || exit; done; done
uninstall-hook:
	$(each_function) rm -f "$$link"; done; done
endif
