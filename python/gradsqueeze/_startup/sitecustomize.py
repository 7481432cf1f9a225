"""Enables gradsqueeze as Python starts. python -m gradsqueeze puts this folder first on PYTHONPATH.

That also reaches the processes that the script starts, which is how Lightning and
torch.multiprocessing.spawn make their ranks. Any other Python that is started runs this file too.
"""

import importlib.util
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _load(name: str) -> object:
    """A module of the package, without the package, which would import numpy."""
    path = os.path.join(os.path.dirname(_FOLDER), name + ".py")
    spec = importlib.util.spec_from_file_location("gradsqueeze." + name, path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _enable() -> None:
    _load("_imports")
    _load("_notice")
    enable = vars(_load("_enable"))["enable_from_command_line"]
    enable(os.environ.get("GRADSQUEEZE_COMMAND_OPTIONS") or None)


def _hand_over() -> None:
    """Runs the sitecustomize that this one hides, and leaves sys.path as it would have been."""
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    own = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = own


if os.environ.get("GRADSQUEEZE_COMMAND_PREFIX") == sys.prefix:
    _enable()
_hand_over()
