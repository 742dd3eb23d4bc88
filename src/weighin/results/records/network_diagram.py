"""The part of a network that a report draws."""

from dataclasses import dataclass

from weighin.core.arrays import FloatArray
from weighin.results.records.base import Record


@dataclass(frozen=True, eq=False)
class NetworkDiagram(Record):
    """The units with the largest weights, and the weight matrices between them."""

    json_type = "Wiring"

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    widths: tuple[int, ...]  # the layer widths of the complete network
    weights: tuple[FloatArray, ...]
    # The source and target layer of each matrix. Empty if the layers are sequential.
    ends: tuple[tuple[int, int], ...] = ()
    units: tuple[tuple[int, ...], ...] = ()  # the indices of the drawn units of each hidden layer
