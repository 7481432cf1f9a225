test_scripts += tests/python/frameworks.sh tests/python/framework-launches.sh tests/python/enable.sh
test_scripts += tests/python/context.sh tests/python/hook.sh tests/python/install.sh \
	tests/python/quant.sh tests/python/quant-model.sh tests/python/torchrun.sh
EXTRA_DIST += tests/python/common.sh python/gradsqueeze/py.typed
test_scripts += tests/python/fsdp.sh tests/python/report.sh
