"""Run a module in evaluation mode without modifying the caller's instance."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch


class IsolatedModule(NamedTuple):
    module: Any  # a copy in evaluation mode, unless copying failed
    shared_modules: list[Any]  # the caller's modules that a call of `module` may still execute


class _SavedMode(NamedTuple):
    reference_count: int
    was_training: bool


_lock = threading.Lock()
_saved_modes: dict[int, _SavedMode] = {}  # by the id of the module


def isolate_module(module: Any) -> IsolatedModule:
    submodules = list(module.modules())
    attributes = [value for submodule in submodules for value in vars(submodule).values()]
    # `deepcopy` rejects a tensor that is computed from parameters, as under `weight_norm`.
    memo = {
        id(value): value.detach().clone()
        for value in attributes
        if torch.is_tensor(value) and not value.is_leaf
    }
    try:
        module_copy = copy.deepcopy(module, memo)
    except Exception:  # an attribute, such as a lock or a file, cannot be copied
        return IsolatedModule(module, submodules)
    with suppress(NotImplementedError):  # an exported module has no modes
        module_copy.eval()
    has_closures = any(getattr(value, "__closure__", None) for value in attributes)
    return IsolatedModule(module_copy, submodules if has_closures else [])


@contextmanager
def use_evaluation_mode(modules: list[Any]) -> Iterator[None]:
    """Clear the `training` flag of `modules` until the last concurrent call has exited."""
    modules = [module for module in modules if hasattr(module, "training")]
    with _lock:
        for module in modules:
            saved = _saved_modes.get(id(module), _SavedMode(0, module.training))
            _saved_modes[id(module)] = _SavedMode(saved.reference_count + 1, saved.was_training)
            module.training = False
    try:
        yield
    finally:
        with _lock:
            for module in modules:
                reference_count, was_training = _saved_modes.pop(id(module))
                if reference_count > 1:
                    _saved_modes[id(module)] = _SavedMode(reference_count - 1, was_training)
                else:
                    module.training = was_training
