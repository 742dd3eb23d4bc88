"""The reasons why a model cannot be converted to a `Network`."""

from weighin.core.errors import WeighinError
from weighin.network.graph import Network

LAYER_SHAPE_REASON = "its layer shapes do not match its input shape"
SEQUENCE_OUTPUT_REASON = "it returns a prediction for each time step"
VARIABLE_LENGTH_REASON = "its input has no fixed length"


class UnsupportedModelError(Exception):
    """The model must run as a black box. The message is a clause that follows "but"."""


class ShapeMismatchError(UnsupportedModelError):
    """A layer expects `missing_count` more elements per row than it receives."""

    def __init__(self, reason: str, missing_count: int) -> None:
        super().__init__(reason)
        self.missing_count = missing_count
        self.input_indices: list[int] = []  # the model inputs that feed the layer directly


def require_network(network: Network | None, unsupported_reason: str) -> Network:
    """Return `network`, or raise `WeighinError` with the reason why the model has none."""
    if network is None:
        raise WeighinError(
            "Weight methods require a network whose layers weighin can read, but "
            f"{unsupported_reason}. Use permutation importance, which requires data and supports "
            "any model.",
            code="network_required",
        )
    return network
