"""The `activation` option, for files that store weights without activation functions."""

from weighin.core.errors import WeighinError

type ActivationOption = str | list[str] | None  # one name for all hidden layers, or one per layer


def expand_activations(activation: str | list[str], hidden_layer_count: int) -> list[str]:
    """Return the activation name of each hidden layer."""
    names = [activation] * hidden_layer_count if isinstance(activation, str) else list(activation)
    if len(names) != hidden_layer_count:
        raise WeighinError(
            f"Expected {hidden_layer_count} activations, one per hidden layer; got {len(names)}.",
            code="activation_count_mismatch",
        )
    return names
