"""A cached property that is computed once, even if several threads request it at the same time."""

import threading
from collections.abc import Callable
from typing import Any, cast


class lazy_property[T]:
    """Like `functools.cached_property`, which has no lock.

    The lock exists only during the computation, so the instance remains picklable.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self._lock_name = f"{name}_lock"

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return cast(T, self)
        attributes = vars(instance)
        with attributes.setdefault(self._lock_name, threading.Lock()):
            try:
                if self._name not in attributes:
                    attributes[self._name] = self._compute(instance)
            finally:
                attributes.pop(self._lock_name, None)
        return cast(T, attributes[self._name])
