"""Context managers that intercept the PyTorch functions that a forward pass calls."""

from typing import Any

import torch
from torch.nn import functional

from weighin.models.capabilities import EmbeddingHook

_DROPOUT_FUNCTIONS = (functional.dropout, functional.alpha_dropout, torch.dropout)
_LOOKUP_FUNCTION_NAMES = ("embedding", "one_hot")


class NoDropoutMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if function in _DROPOUT_FUNCTIONS else function(*args, **kwargs or {})


class TensorSizeMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Records the element count of the largest tensor that a function returns."""

    max_element_count = 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        for output in result if isinstance(result, tuple) else [result]:
            if torch.is_tensor(output):
                self.max_element_count = max(self.max_element_count, output.numel())
        return result


class EmbeddingHookMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Applies `hook` to the output of each embedding or one-hot lookup."""

    def __init__(self, hook: EmbeddingHook, row_count: int) -> None:
        super().__init__()
        self._hook = hook
        self._row_count = row_count

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        name = str(getattr(function, "__name__", "")).partition(".")[0]
        # A positional embedding has no row axis, and does not depend on the input.
        if name in _LOOKUP_FUNCTION_NAMES and len(result) == self._row_count:
            return self._hook(result)
        return result
