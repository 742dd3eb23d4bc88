"""Identify a model's library without importing that library."""

import sys


def is_instance_of(value: object, module_name: str, *class_names: str) -> bool:
    """Test against classes of a module. If it is not imported, `value` cannot be an instance."""
    module = sys.modules.get(module_name)
    return any(isinstance(value, getattr(module, name, ())) for name in class_names)


def is_defined_in(definition: object, library: str) -> bool:
    """Return whether a class or a function belongs to the top-level package `library`."""
    return str(getattr(definition, "__module__", "")).partition(".")[0] == library


def overrides_methods(model: object, library: str, *method_names: str) -> bool:
    """Return whether any method is an instance attribute, or is defined outside `library`."""
    return any(_is_overridden(model, library, name) for name in method_names)


def _is_overridden(model: object, library: str, method_name: str) -> bool:
    if method_name in getattr(model, "__dict__", ()):
        return True
    owner = next((base for base in type(model).__mro__ if method_name in vars(base)), None)
    if owner is None:
        return False
    # `functools.wraps` disguises a subclass's method, and patching a class keeps the owner.
    method = getattr(owner, method_name)
    return not (is_defined_in(owner, library) and is_defined_in(method, library))
