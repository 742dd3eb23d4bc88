"""Predictions and gradients of a PyTorch module, on the device of its parameters."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from math import prod
from typing import Any

import numpy as np
import torch

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError
from weighin.core.prediction_meter import charge_predictions
from weighin.data.conversion import to_numpy
from weighin.models.capabilities import HeadNames, ModelInputs, ModelOutputs
from weighin.models.containers import list_inputs
from weighin.models.embeddings import create_substitution_hook, split_embedded_input
from weighin.models.jacobians import stack_jacobians, substitute_inputs
from weighin.models.outputs import select_heads, stack_outputs
from weighin.models.torch.autograd import compute_gradients
from weighin.models.torch.function_modes import EmbeddingHookMode, TensorSizeMode
from weighin.models.torch.isolation import isolate_module, use_evaluation_mode

_MAX_DTYPE_COMBINATIONS = 64


@dataclass(frozen=True)
class _CallingConvention:
    dtypes: tuple[torch.dtype, ...]  # one for each input
    requires_grad: bool  # `forward` itself uses autograd


class TorchRunner:
    """Calls an isolated copy of a module, with input dtypes that it determines by trial."""

    def __init__(self, module: Any) -> None:
        self.module, self.shared_modules = isolate_module(module)
        tensors = (*module.parameters(), *module.buffers())
        float_tensors = [tensor for tensor in tensors if tensor.is_floating_point()]
        self.device = float_tensors[0].device if float_tensors else torch.device("cpu")
        self.float_dtypes = list(dict.fromkeys(tensor.dtype for tensor in float_tensors))
        self.argument_names = _get_required_argument_names(module)
        self.possible_input_names = _get_possible_input_names(module)
        self._conventions: dict[tuple[object, ...], _CallingConvention] = {}

    @property
    def default_dtype(self) -> torch.dtype:
        return self.float_dtypes[0] if self.float_dtypes else torch.float32

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        return self._run(inputs, self._get_convention(inputs), copy=False)

    def determine_dtypes(self, inputs: ModelInputs) -> None:
        self._get_convention(inputs)

    def count_max_activations(self, inputs: ModelInputs) -> int:
        with TensorSizeMode() as mode:
            self._run(inputs, self._get_convention(inputs))
        return int(mode.max_element_count)

    def move_to_device(self, device: str) -> None:
        target = torch.empty(0, device=device).device  # with its index
        if target == self.device:
            return
        if self.module in self.shared_modules:
            raise WeighinError(
                f"The model is on {self.device}, and cannot be copied. Move it to {device}.",
                code="model_on_other_device",
            )
        self.module, self.device = self.module.to(target), target

    def create_device_function(self, sample: ModelInputs) -> Callable[[Any], ModelOutputs]:
        convention = self._get_convention(sample)
        shapes = [array.shape[1:] for array in list_inputs(sample)]

        def predict_rows(rows: torch.Tensor) -> ModelOutputs:
            parts = rows.split(list(map(prod, shapes)), dim=1)
            tensors = [
                part.to(self.device, dtype).reshape(len(rows), *shape).contiguous()
                for part, dtype, shape in zip(parts, convention.dtypes, shapes, strict=True)
            ]
            return self._run_tensors(sample, tensors, convention)

        return predict_rows

    def compute_jacobian(self, inputs: ModelInputs, heads: HeadNames) -> list[Array]:
        convention = self._get_convention(inputs, heads, for_gradients=True)
        tensors = self._to_tensors(inputs, convention, copy=False)
        float_indices = [
            index for index, tensor in enumerate(tensors) if tensor.is_floating_point()
        ]

        def compute_outputs(*float_tensors: torch.Tensor) -> torch.Tensor:
            arguments = substitute_inputs(tensors, float_indices, float_tensors)
            outputs = select_heads(heads, self.call_module(inputs, arguments))
            return torch.hstack([head.reshape(len(arguments[0]), -1) for head in outputs])

        with use_evaluation_mode(self.shared_modules):
            gradients = compute_gradients(
                compute_outputs, [tensors[index] for index in float_indices]
            )
        return stack_jacobians(gradients, float_indices, tensors, to_numpy)

    def call_module(self, template: ModelInputs, tensors: list[Any]) -> ModelOutputs:
        """Call `forward` with `tensors`, named by the keys of `template` if it is a dict."""
        names = self.argument_names or ()
        if isinstance(template, dict):
            keywords = dict(zip(template, tensors, strict=True))
            takes_dict = len(names) == 1 and names[0] not in keywords
            result = self.module(keywords) if takes_dict else self.module(**keywords)
        else:
            takes_list = len(tensors) > 1 and len(names) == 1 and _has_one_parameter(self.module)
            result = self.module(tensors) if takes_list else self.module(*tensors)
        if not torch.is_tensor(result):
            return result
        result = result.dequantize() if result.is_quantized else result
        return result.reshape(len(tensors[0]), -1) if result.ndim < 2 else result

    def _get_convention(
        self, inputs: ModelInputs, heads: HeadNames = None, *, for_gradients: bool = False
    ) -> _CallingConvention:
        key = (for_gradients, *(array.dtype for array in list_inputs(inputs)))
        if key not in self._conventions:
            self._conventions[key] = (
                self._find_differentiable_convention(inputs, heads)
                if for_gradients
                else self._find_convention(inputs)
            )
        return self._conventions[key]

    def _find_convention(self, inputs: ModelInputs) -> _CallingConvention:
        errors = []
        combinations = product(*map(self._list_candidate_dtypes, list_inputs(inputs)))
        for dtypes in islice(combinations, _MAX_DTYPE_COMBINATIONS):
            for requires_grad in (False, True):
                convention = _CallingConvention(dtypes, requires_grad)
                try:
                    self._run_trial(inputs, convention)
                except Exception as error:
                    errors.append(error)
                else:
                    return convention
        raise errors[0]

    def _run_trial(self, inputs: ModelInputs, convention: _CallingConvention) -> ModelOutputs:
        """Run the module in addition to the call that the meter has been charged for."""
        charge_predictions(len(list_inputs(inputs)[0]))
        return self._run(inputs, convention)

    def _list_candidate_dtypes(self, array: Array) -> list[torch.dtype]:
        """Return dtypes in order of preference. Integers keep theirs if the module accepts it."""
        array_dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
        float_dtypes = self.float_dtypes or [torch.float32, torch.float64, torch.bfloat16]
        if array.dtype.kind != "f":
            candidates = [array_dtype, *float_dtypes, torch.long]
        else:
            candidates = [*(self.float_dtypes or [array_dtype]), *float_dtypes, array_dtype]
            if not (array % 1).any():
                candidates.append(torch.long)
        return list(dict.fromkeys(candidates))

    def _find_differentiable_convention(
        self, inputs: ModelInputs, heads: HeadNames
    ) -> _CallingConvention:
        """Pass integer inputs as floats, which have gradients, if that preserves the outputs."""
        convention = self._get_convention(inputs)
        expected = stack_outputs(self._run_trial(inputs, convention), heads)
        for index, dtype in enumerate(convention.dtypes):
            if dtype.is_floating_point:
                continue
            dtypes = substitute_inputs(convention.dtypes, [index], [self.default_dtype])
            candidate = replace(convention, dtypes=tuple(dtypes))
            with suppress(Exception):
                if np.allclose(stack_outputs(self._run_trial(inputs, candidate), heads), expected):
                    convention = candidate
        return convention

    def _to_tensors(
        self, inputs: ModelInputs, convention: _CallingConvention, *, copy: bool
    ) -> list[torch.Tensor]:
        return [
            torch.from_numpy(np.ascontiguousarray(array)).to(self.device, dtype, copy=copy)
            for array, dtype in zip(list_inputs(inputs), convention.dtypes, strict=True)
        ]

    def _run(
        self, inputs: ModelInputs, convention: _CallingConvention, *, copy: bool = True
    ) -> ModelOutputs:
        tensors = self._to_tensors(inputs, convention, copy=copy)
        return self._run_tensors(inputs, tensors, convention)

    def _run_tensors(
        self, template: ModelInputs, tensors: list[torch.Tensor], convention: _CallingConvention
    ) -> ModelOutputs:
        if convention.requires_grad:
            tensors = [
                tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in tensors
            ]
        with (
            use_evaluation_mode(self.shared_modules),
            torch.set_grad_enabled(convention.requires_grad),
        ):
            return self.call_module(template, tensors)


class TorchEmbeddingRunner(TorchRunner):
    """Calls the module of `runner`, with the last input in place of its embeddings' outputs."""

    def __init__(self, runner: TorchRunner) -> None:
        vars(self).update(vars(runner))  # shares the module instead of copying it again
        self._conventions = {}

    def call_module(self, template: ModelInputs, tensors: list[Any]) -> ModelOutputs:
        model_inputs, _ = split_embedded_input(template)
        hook = create_substitution_hook(
            tensors[-1], lambda columns, output: columns.reshape(output.shape)
        )
        with EmbeddingHookMode(hook, len(tensors[0])):
            return super().call_module(model_inputs, tensors[:-1])


def _get_required_argument_names(module: Any) -> tuple[str, ...] | None:
    """Return the parameters of `forward` without a default, or all if every one has a default."""
    parameters = _list_named_parameters(module)
    required = [parameter for parameter in parameters if parameter.default is parameter.empty]
    return tuple(parameter.name for parameter in required or parameters) or None


def _get_possible_input_names(module: Any) -> tuple[str, ...]:
    """Return the required parameters of `forward`, and those like fastai's `x_cont=None`."""
    return tuple(
        parameter.name
        for parameter in _list_named_parameters(module)
        if parameter.default is parameter.empty or parameter.default is None
    )


def _list_named_parameters(module: Any) -> list[inspect.Parameter]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [
        parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]


def _has_one_parameter(module: Any) -> bool:
    return len(inspect.signature(module.forward).parameters) <= 1
