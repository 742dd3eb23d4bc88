"""Optional protocols of a model adapter.

An adapter declares a capability by inheriting from its protocol. Callers obtain it from
`ModelAdapter.get_capability`, which also resolves wrappers and avoids slow structural checks.
"""

from collections.abc import Callable
from typing import Any, Protocol

from weighin.core.arrays import Array
from weighin.data.table import Table
from weighin.network.tracing.lowering import TracedNetwork

# An array, frame or sparse matrix, or a list or dict of them.
type ModelInputs = Any
# Whatever the model returns: an array or tensor, or a container of named heads.
type ModelOutputs = Any
# The selected heads of the outputs, or `None` if the outputs are a single array.
type HeadNames = tuple[str, ...] | None
# Maps the output tensor of an embedding to the tensor that the model continues with.
type EmbeddingHook = Callable[[Any], Any]


class SupportsTracing(Protocol):
    def trace_network(self, sample: Table | None, heads: HeadNames) -> TracedNetwork:
        """Trace `heads` for inputs shaped like `sample`, or else for the declared input shapes.

        Raises `UnsupportedModelError` if a `Network` cannot represent the model.
        """


class SupportsJacobian(Protocol):
    def compute_jacobian(self, inputs: ModelInputs, heads: HeadNames) -> list[Array]:
        """Return an array of shape (row_count, output_count, *row_shape) for each input."""


class SupportsDevice(Protocol):
    @property
    def device(self) -> str: ...

    def move_to_device(self, device: str) -> None:
        """Move weighin's copy of the model."""

    def create_device_function(self, sample: ModelInputs) -> Callable[[Any], ModelOutputs]:
        """Return a function of a tensor that has inputs like `sample` flattened into columns."""


class SupportsSequenceAxis(Protocol):
    def find_variable_axis(self, inputs: ModelInputs) -> int | None:
        """Return the axis (1 or 2) of a sequence input that indexes its variables, if known."""


class SupportsActivationCount(Protocol):
    def count_max_activations(self, inputs: ModelInputs) -> int:
        """Return the element count of the largest tensor in a forward pass over `inputs`."""


class SupportsDropoutControl(Protocol):
    def predict_without_dropout(self, inputs: ModelInputs) -> ModelOutputs:
        """Predict with dropout disabled, including dropout that ignores evaluation mode."""


class SupportsDecisions(Protocol):
    def predict_decisions(self, inputs: ModelInputs) -> Array:
        """Return 0/1 class indicators from a rule that may differ from the most probable class."""


class SupportsMargins(Protocol):
    def predict_margins(self, inputs: ModelInputs) -> Array:
        """Return the decision function of a classifier that also predicts probabilities."""


class EmbeddingRunner(SupportsJacobian, Protocol):
    """Runs a model with its last input substituted for the outputs of its embeddings."""

    def predict(self, inputs: ModelInputs) -> ModelOutputs: ...


class SupportsEmbeddings(Protocol):
    def predict_with_embedding_hook(self, inputs: ModelInputs, hook: EmbeddingHook) -> ModelOutputs:
        """Predict, applying `hook` to the output of each embedding."""

    def create_embedding_runner(self) -> EmbeddingRunner: ...
