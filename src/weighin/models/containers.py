"""Treat a single input, a list of inputs and a dict of inputs uniformly."""

from collections.abc import Callable, Mapping
from typing import Any


def list_inputs(inputs: Any) -> list[Any]:
    if isinstance(inputs, Mapping):
        return list(inputs.values())
    return list(inputs) if isinstance(inputs, list | tuple) else [inputs]


def pack_inputs(template: Any, items: list[Any]) -> Any:
    """Put `items` in a container like `template`. This is the inverse of `list_inputs`."""
    if isinstance(template, Mapping):
        return dict(zip(template, items, strict=True))
    return items if isinstance(template, list | tuple) else items[0]


def map_inputs(function: Callable[[Any], Any], inputs: Any) -> Any:
    return pack_inputs(inputs, [function(item) for item in list_inputs(inputs)])
