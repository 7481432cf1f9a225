"""Registers models that other code makes, such as a framework or an unchanged script.

A model is marked when it is made, and registered at its first forward pass with gradients. All ranks
reach that together, and by then the script has made its GradScaler and any hook of its own.

python -m gradsqueeze loads this file before the script runs. It imports neither PyTorch nor numpy
until the script has, because those read variables such as OMP_NUM_THREADS that a script may set.
"""

from __future__ import annotations

import functools
import sys
import warnings
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ._imports import after_import
from ._notice import expect_model, is_rank_zero, note_model

if TYPE_CHECKING:
    from ._hook import Hook

# An attribute of the model, so that a copy of it is registered too.
_OPTIONS = "_gradsqueeze_options"
_FSDP_STATE = "torch.distributed.fsdp._fully_shard._fsdp_state"

_options: str | None = None
_is_enabled = False
_from_command_line = False
_visited: weakref.WeakSet[Any] = weakref.WeakSet()
_options_of: weakref.WeakKeyDictionary[Hook, str | None] = weakref.WeakKeyDictionary()
_ddp_hooks: weakref.WeakKeyDictionary[Any, Hook] = weakref.WeakKeyDictionary()


def enable(options: str | None = None) -> None:
    """Registers every DistributedDataParallel or FSDP2 model that is made from now on.

    Every rank calls it. A later call sets the options for later models. A model keeps a hook that
    the script gives it, whether through register() or through PyTorch.
    """
    global _options, _is_enabled, _from_command_line
    if not isinstance(options, str | None):
        from ._errors import ArgumentError

        raise ArgumentError(f"options must be a str, not {options!r:.200}")
    if _from_command_line and _options not in (None, options):
        _warn(f"the script calls enable({options!r}), so {_options!r} is not used")
    _options, _from_command_line = options, False
    if not _is_enabled:
        _is_enabled = True
        expect_model()
        after_import("torch", _watch_ddp)
        after_import(_FSDP_STATE, _watch_fsdp)


def enable_from_command_line(options: str | None) -> None:
    global _from_command_line
    enable(options)
    _from_command_line = True


def hooks() -> list[Hook]:
    """The hooks of this process's registered models that are still alive, oldest first."""
    return list(_options_of)


def note(model: Any, hook: Hook, options: str | None) -> Hook:
    """register() reports each hook here. That of report=only is not attached, so this keeps it."""
    _options_of[hook] = options
    if _is_ddp(model):
        _ddp_hooks[model] = hook
    note_model()
    return hook


def _is_ddp(model: Any) -> bool:
    return isinstance(model, sys.modules["torch"].nn.parallel.DistributedDataParallel)


def _warn(message: str) -> None:
    if is_rank_zero():
        warnings.warn(f"gradsqueeze: {message}", RuntimeWarning, stacklevel=1)


def _subgroup(model: Any) -> Any:
    """Under mpirun, register() would expect a communicator for it, which an unchanged script lacks."""
    size = sys.modules["torch.distributed"].get_world_size()
    is_part = _is_ddp(model) and model.process_group.size() < size
    return model.process_group if is_part else None


def _register(model: Any, options: str | None, present: object) -> None:
    """`present` is the hook that the script has given the model, or None."""
    from ._scalers import find_scaler
    from .torch import Hook, register

    name = type(model.module if _is_ddp(model) else model).__name__
    if present is None:
        register(model, options, scaler=find_scaler(), comm=_subgroup(model))
    elif not isinstance(present, Hook):
        _warn(f"{name} has a communication hook of its own, so it is left as it is")
    elif options not in (None, own := _options_of[present]):
        _warn(f"the script registers {name} with {own!r}, so {options!r} is not used")


def _marking(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def mark(self: Any, *args: Any, **kwargs: Any) -> None:
        from ._scalers import follow_scalers

        original(self, *args, **kwargs)
        vars(self)[_OPTIONS] = _options
        follow_scalers()

    return mark


def _is_due(marked: Any) -> bool:
    return _OPTIONS in vars(marked) and marked not in _visited


def _visit_ddp(model: Any) -> None:
    if _is_due(model):
        other = model._get_ddp_logging_data().get("comm_hook") or None
        _register(model, vars(model)[_OPTIONS], _ddp_hooks.get(model, other))
        _visited.add(model)


def _visit_fsdp(state: Any) -> None:
    """FSDP2 takes the first module that runs for the root, and tells the others that they are not."""
    if state._is_root is not False and _is_due(state):
        from ._fsdp_model import present_hook

        model = state._modules[0]
        if list(model.parameters()):  # a loop over layers may shard an activation
            _register(model, vars(state)[_OPTIONS], present_hook(model))
        _visited.add(state)


def _visiting(
    original: Callable[..., Any], visit: Callable[[Any], None]
) -> Callable[..., Any]:
    torch = sys.modules["torch"]

    @functools.wraps(original)
    def visit_first(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled():  # a single rank may evaluate
            visit(self)
        return original(self, *args, **kwargs)

    return visit_first


def _watch_ddp(torch: ModuleType) -> None:
    ddp = torch.nn.parallel.DistributedDataParallel
    ddp.__init__ = _marking(ddp.__init__)
    # A rank that has no batch at all still takes part in the others' steps.
    ddp.join_hook = _visiting(ddp.join_hook, _visit_ddp)
    if hasattr(
        torch, "_disable_dynamo"
    ):  # from 2.1 on; torch.compile must not trace this
        ddp._pre_forward = torch._disable_dynamo(
            _visiting(ddp._pre_forward, _visit_ddp)
        )
    else:
        ddp.forward = _visiting(ddp.forward, _visit_ddp)


def _watch_fsdp(module: ModuleType) -> None:
    state = module.FSDPState
    state.init = _marking(state.init)
    state._root_pre_forward = _visiting(state._root_pre_forward, _visit_fsdp)
