"""The interface that weighin requires of a model, whatever its framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, cast

from weighin.core.arrays import Array, IntArray
from weighin.core.notes import Note
from weighin.core.target_types import OutputKind
from weighin.data.table import Table
from weighin.models.capabilities import HeadNames, ModelInputs, ModelOutputs, SupportsTracing
from weighin.network.graph import Network
from weighin.network.input_mapping import InputMapping
from weighin.network.tracing.errors import UnsupportedModelError

__all__ = [
    "BatchLimits",
    "FunctionAdapter",
    "HeadNames",
    "InputMetadata",
    "ModelAdapter",
    "ModelInputs",
    "ModelOutputs",
    "NetworkAdapter",
    "NetworkStructure",
    "OutputMetadata",
    "Preprocessing",
    "PreprocessingStep",
]

type PreprocessingStep = Callable[[Any], Any]


@dataclass(frozen=True, kw_only=True)
class InputMetadata:
    """What a model declares about its inputs."""

    accepts_frames: bool = False  # otherwise `predict` requires numeric arrays
    argument_names: tuple[str, ...] | None = None  # one for each input array
    column_names: tuple[str, ...] | None = None  # before preprocessing
    display_names: tuple[str, ...] | None = None  # label the columns if there is no data
    row_shape: tuple[int, ...] | None = None  # after preprocessing
    variable_count: int | None = None  # per step of a sequence
    pad_value: float | None = None  # marks the padded steps of a sequence
    may_lack_scaler: bool = False  # its file does not record how the inputs were scaled


@dataclass(frozen=True, eq=False, kw_only=True)
class Preprocessing:
    """The steps from raw inputs to those of `predict`, kept separate so that they can run once."""

    steps: tuple[PreprocessingStep, ...] = ()
    source_columns: IntArray | None = None  # the raw column of each encoded column, if known
    encoded_names: tuple[str, ...] | None = None
    categories: tuple[Array, ...] = ()  # of each column that an encoder was fitted on


@dataclass(frozen=True, kw_only=True)
class OutputMetadata:
    """What a model declares about its outputs."""

    kind: OutputKind | None = None
    names: tuple[str, ...] | None = None
    classes: tuple[Any, ...] | None = None
    is_multilabel: bool = False
    threshold: float = 0.5  # the probability above which it predicts the positive class
    uses_first_head: bool = False  # by the convention of its library
    has_appended_response: bool = False  # the second half of the outputs is decisions or margins
    epsilon: float = 0.0  # relative rounding error, if larger than that of the outputs' dtype


@dataclass(frozen=True, kw_only=True)
class BatchLimits:
    max_element_count: int = 2**20  # input values per call
    declared_size: int | None = None  # the batch size that the model was built for
    compiles_per_shape: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkStructure:
    """The network that is equivalent to a model, or the reason why there is none."""

    network: Network | None = None
    black_box_reason: str = "it is not a network that weighin can trace"
    input_mapping: InputMapping | None = None  # `None` if the network takes the model's input
    input_shapes: tuple[tuple[int, ...], ...] = ()  # the row shapes that it was traced for

    def to_black_box(self, reason: str) -> Self:
        return replace(self, network=None, black_box_reason=reason)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelAdapter(ABC):
    """A fitted model. Raw inputs pass through `preprocessing.steps`, and then through `predict`.

    If `structure.network` is set, then `output_transform(network.predict(x))` is expected to
    equal `predict(x)`. Verification tests that on the data.
    """

    inputs: InputMetadata = InputMetadata()
    outputs: OutputMetadata = OutputMetadata()
    batching: BatchLimits = BatchLimits()
    preprocessing: Preprocessing = Preprocessing()
    structure: NetworkStructure = NetworkStructure()
    output_transform: Callable[[Array], Array] | None = None
    is_neural: bool = False  # so an input with a piecewise-constant effect feeds an embedding
    is_thread_safe: bool = False
    charges_own_predictions: bool = False  # it calls other bound models, which charge the meter
    prediction_error: str | None = None  # set if only the weights are usable
    notes: tuple[Note, ...] = ()
    # Protocols that the class implements, but that do not apply to this model.
    excluded_capabilities: frozenset[type] = frozenset()

    @abstractmethod
    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        """Predict one batch of preprocessed inputs, which the model may overwrite."""

    # mypy rejects a protocol class as the argument for `type[P]`, but accepts it as a callable.
    def get_capability[P](self, protocol: Callable[..., P]) -> P | None:
        """Return the implementation of a protocol from `models.capabilities`, if there is one."""
        if protocol in self.excluded_capabilities or protocol not in type(self).__mro__:
            return None
        return cast(P, self)

    def trace_structure(
        self, sample: Table | None = None, heads: HeadNames = None
    ) -> NetworkStructure:
        """Trace the model for inputs like `sample`. Return `structure` if it has no tracer."""
        tracer = self.get_capability(SupportsTracing)
        if tracer is None:
            return self.structure
        try:
            traced = tracer.trace_network(sample, heads)
        except UnsupportedModelError as error:
            return NetworkStructure(black_box_reason=str(error))
        return NetworkStructure(
            network=traced.network,
            input_mapping=traced.input_mapping,
            input_shapes=traced.input_shapes,
        )

    def with_traced_structure(self, heads: HeadNames = None) -> Self:
        return replace(self, structure=self.trace_structure(heads=heads))

    def without_preprocessing(self) -> Self:
        """Return an adapter that takes encoded inputs, under any column names."""
        return replace(
            self,
            inputs=replace(self.inputs, column_names=None),
            preprocessing=replace(self.preprocessing, steps=()),
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.structure.network or 'black box'})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkAdapter(ModelAdapter):
    """Predicts with `structure.network`, so it requires no framework."""

    def predict(self, inputs: ModelInputs) -> Array:
        outputs = cast(Network, self.structure.network).predict(inputs)
        return self.output_transform(outputs) if self.output_transform else outputs


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FunctionAdapter(ModelAdapter):
    function: Callable[[ModelInputs], ModelOutputs]

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        return self.function(inputs)
