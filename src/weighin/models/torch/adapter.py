"""Adapt PyTorch modules, exported programs and methods of modules."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError
from weighin.core.process_settings import ReferenceCountedContext
from weighin.data.table import Table
from weighin.models.base import (
    BatchLimits,
    InputMetadata,
    ModelAdapter,
    NetworkStructure,
    OutputMetadata,
)
from weighin.models.capabilities import (
    EmbeddingHook,
    EmbeddingRunner,
    HeadNames,
    ModelInputs,
    ModelOutputs,
    SupportsActivationCount,
    SupportsDevice,
    SupportsDropoutControl,
    SupportsEmbeddings,
    SupportsJacobian,
    SupportsSequenceAxis,
    SupportsTracing,
)
from weighin.models.containers import list_inputs
from weighin.models.introspection import is_instance_of
from weighin.models.sigmoid_output import SupportsSigmoidDetection
from weighin.models.torch.function_modes import EmbeddingHookMode, NoDropoutMode
from weighin.models.torch.isolation import isolate_module, use_evaluation_mode
from weighin.models.torch.runner import TorchEmbeddingRunner, TorchRunner
from weighin.models.torch.sequences import (
    count_sequence_variables,
    detect_variable_axis,
    find_sequence_layer,
)
from weighin.models.torch.sigmoid_output import has_sigmoid_output
from weighin.models.torch.tracing.tracer import TraceableModule, trace_module
from weighin.network.tracing.lowering import TracedNetwork

_MAX_CPU_ELEMENT_COUNT = 2**20
_MAX_ACCELERATOR_ELEMENT_COUNT = 2**22
_DEFAULT_TRACE_ROW_COUNT = 2
_INT8_EPSILON = 2**-7
_force_eager = ReferenceCountedContext(lambda: torch.compiler.set_stance("force_eager"))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TorchAdapter(
    ModelAdapter,
    SupportsTracing,
    SupportsJacobian,
    SupportsDevice,
    SupportsSequenceAxis,
    SupportsActivationCount,
    SupportsDropoutControl,
    SupportsEmbeddings,
    SupportsSigmoidDetection,
):
    runner: TorchRunner

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        return self.runner.predict(inputs)

    def trace_network(self, sample: Table | None, heads: HeadNames) -> TracedNetwork:
        runner, declared_size = self.runner, self.batching.declared_size
        target = TraceableModule(
            module=runner.module,
            call=runner.call_module,
            evaluation_mode=partial(use_evaluation_mode, runner.shared_modules),
            dtype=runner.default_dtype,
            device=runner.device,
            required_inputs=runner.argument_names,
            possible_inputs=runner.possible_input_names,
            row_count=_DEFAULT_TRACE_ROW_COUNT if declared_size is None else declared_size,
        )
        with self._disable_compilation():
            return trace_module(target, sample, heads)

    def compute_jacobian(self, inputs: ModelInputs, heads: HeadNames) -> list[Array]:
        return self.runner.compute_jacobian(inputs, heads)

    @property
    def device(self) -> str:
        return str(self.runner.device)

    def move_to_device(self, device: str) -> None:
        self.runner.move_to_device(device)

    def create_device_function(self, sample: ModelInputs) -> Callable[[Any], ModelOutputs]:
        return self.runner.create_device_function(sample)

    def find_variable_axis(self, inputs: ModelInputs) -> int | None:
        layer = find_sequence_layer(self.runner.module)
        with self._disable_compilation():
            return None if layer is None else detect_variable_axis(self.runner, layer, inputs)

    def has_sigmoid_output(self, inputs: ModelInputs, heads: HeadNames) -> bool:
        with self._disable_compilation():
            return has_sigmoid_output(self.predict, inputs, heads)

    def count_max_activations(self, inputs: ModelInputs) -> int:
        return self.runner.count_max_activations(inputs)

    def predict_without_dropout(self, inputs: ModelInputs) -> ModelOutputs:
        with self._disable_compilation(), NoDropoutMode():
            return self.runner.predict(inputs)

    def predict_with_embedding_hook(self, inputs: ModelInputs, hook: EmbeddingHook) -> ModelOutputs:
        self.runner.determine_dtypes(inputs)  # its trial calls must not trigger `hook`
        with self._disable_compilation(), EmbeddingHookMode(hook, len(list_inputs(inputs)[0])):
            return self.runner.predict(inputs)

    def create_embedding_runner(self) -> EmbeddingRunner:
        return TorchEmbeddingRunner(self.runner)

    def _disable_compilation(self) -> AbstractContextManager[None]:
        """A compiled module would also compile the code that observes it, in many fragments."""
        return _force_eager() if self.batching.compiles_per_shape else nullcontext()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TorchMethodAdapter(ModelAdapter):
    """A method of a module other than `forward`, which receives `X` without conversion."""

    method: Callable[[ModelInputs], ModelOutputs]
    shared_modules: list[Any]

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        with use_evaluation_mode(self.shared_modules):
            return self.method(inputs)


def adapt_torch_module(module: Any, *, defer_tracing: bool = False) -> TorchAdapter:
    exported_batch_size = None
    if isinstance(module, torch.export.ExportedProgram):
        exported_batch_size = _get_exported_batch_size(module)
        module = module.module()
    module = _unwrap_module(module)
    _check_module(module)
    runner = TorchRunner(module)
    is_on_cpu = runner.device.type == "cpu"
    declared_size = exported_batch_size or getattr(module, "batch_size", None)
    adapter = TorchAdapter(
        runner=runner,
        inputs=InputMetadata(
            argument_names=runner.argument_names, variable_count=count_sequence_variables(module)
        ),
        outputs=OutputMetadata(epsilon=_get_epsilon(module, runner.float_dtypes)),
        batching=BatchLimits(
            max_element_count=_MAX_CPU_ELEMENT_COUNT
            if is_on_cpu
            else _MAX_ACCELERATOR_ELEMENT_COUNT,
            declared_size=declared_size if isinstance(declared_size, int) else None,
            compiles_per_shape=_is_compiled(module),
        ),
        is_neural=True,
    )
    return adapter if defer_tracing else adapter.with_traced_structure()


def adapt_torch_method(module: Any, method_name: str) -> TorchMethodAdapter:
    isolated = isolate_module(module)
    return TorchMethodAdapter(
        method=getattr(isolated.module, method_name),
        shared_modules=isolated.shared_modules,
        inputs=InputMetadata(accepts_frames=True),
        structure=NetworkStructure(black_box_reason="it is a method, which has no weights"),
    )


def _unwrap_module(module: Any) -> Any:
    """Remove the wrappers that change only how a module is executed."""
    if type(module) in (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel):
        return _unwrap_module(module.module)
    is_compiled = is_instance_of(module, "torch._dynamo.eval_frame", "OptimizedModule")
    return _unwrap_module(module._orig_mod) if is_compiled else module


def _is_compiled(module: Any) -> bool:
    """Detect `torch.compile(module)` and `module.compile()`, also for a submodule."""
    return any(
        hasattr(layer, "_orig_mod") or getattr(layer, "_compiled_call_impl", None) is not None
        for layer in module.modules()
    )


def _check_module(module: Any) -> None:
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise WeighinError(
            "The PyTorch module has uninitialized parameters. Train it, or load trained weights.",
            code="model_not_fitted",
        )
    is_exported = isinstance(module, torch.fx.GraphModule)
    if is_exported and any(map(_is_in_training_mode, module.graph.nodes)):
        raise WeighinError(
            "The model was exported in training mode, with dropout or batch statistics enabled. "
            "Call eval() on the module, and export it again.",
            code="exported_in_training_mode",
        )


def _is_in_training_mode(node: Any) -> bool:
    """Return whether a node of an exported graph applies dropout or uses batch statistics."""
    if not str(node.target).startswith("aten."):
        return False
    normalized = node.normalized_arguments(
        node.graph.owning_module, normalize_to_only_use_kwargs=True
    )
    arguments = normalized.kwargs if normalized else {}
    has_dropout = arguments.get("p") or arguments.get("dropout")
    has_running_statistics = arguments.get("running_mean") is not None
    is_training = arguments.get("train") or arguments.get("training")
    return bool(is_training and (has_dropout or has_running_statistics))


def _get_epsilon(module: Any, float_dtypes: list[torch.dtype]) -> float:
    """Return the relative rounding error of a quantized or half-precision module, or else 0."""
    if any("quantized" in type(layer).__module__.split(".") for layer in module.modules()):
        return _INT8_EPSILON
    epsilons = (torch.finfo(dtype).eps for dtype in float_dtypes if dtype.itemsize < 4)
    return float(max(epsilons, default=0))


def _get_exported_batch_size(program: Any) -> int | None:
    input_names = program.graph_signature.user_inputs
    first_input = next(node for node in program.graph.nodes if node.name in input_names)
    size = first_input.meta["val"].shape[0]
    return size if isinstance(size, int) else None
