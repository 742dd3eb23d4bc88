"""Random control columns, which show the importance that a null feature receives."""

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.errors import WeighinError
from weighin.core.seeding import RandomState, create_rng, resolve_seed
from weighin.core.validation import check_integer
from weighin.data.conversion import to_frame, to_numpy

_MAX_PROBE_COUNT = 1000


def add_probes(X: Any, n: int = 1, *, random_state: RandomState = 0) -> Any:
    """Return a copy of `X` with standard normal control columns appended.

    Train the model on the result, and pass the names of the new columns as `probes`. A feature is
    then significant only if its importance exceeds that of every probe.

    Parameters
    ----------
    X : array or frame
        Input data of shape (rows, features).
    n : int, default 1
        The number of columns to append.
    random_state : int, Generator or None, default 0
        The seed for the values of the new columns.

    Returns
    -------
    array or pandas frame
        In a frame, the new columns are named random, random_2, and so on.

    Examples
    --------
    >>> import pandas as pd, weighin as wi
    >>> list(wi.add_probes(pd.DataFrame({"age": [31, 58]}), 2))
    ['age', 'random', 'random_2']
    """
    check_integer("n", n, minimum=0, maximum=_MAX_PROBE_COUNT)
    frame = to_frame(X)
    values = to_numpy(X) if frame is None else frame
    if values.ndim != 2:
        raise WeighinError(
            f"X has shape {values.shape}; add_probes expects (rows, features).",
            code="invalid_input_shape",
        )
    noise = create_rng(resolve_seed(random_state), "probes").standard_normal((n, len(values)))
    if frame is None:
        dtype = values.dtype if values.dtype.kind in "fO" else np.float64
        return np.concatenate([values, noise.T], axis=1, dtype=dtype, casting="unsafe")
    probes = pd.DataFrame(noise.T, frame.index, generate_probe_names(n, frame.columns))
    return pd.concat([frame, probes], axis=1)


def generate_probe_names(count: int, existing_names: Iterable[Hashable]) -> list[str]:
    """Return the first `count` of random, random_2, ... that are not in `existing_names`."""
    reserved_names = set(existing_names)
    candidates = ("random" if number == 1 else f"random_{number}" for number in itertools.count(1))
    return list(
        itertools.islice((name for name in candidates if name not in reserved_names), count)
    )
