"""Random generators that depend only on a seed, a label and indices."""

from zlib import crc32

import numpy as np

from weighin.core.validation import check_integer

type RandomState = int | np.random.Generator | np.random.RandomState | None


def resolve_seed(random_state: RandomState) -> int:
    """Convert any value that scikit-learn accepts as `random_state` to an integer seed."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return check_integer("random_state", random_state, minimum=0)


def create_rng(seed: int, label: str, *indices: int) -> np.random.Generator:
    """Return an independent generator. `label` is hashed, so renaming one changes results."""
    # Without the label, a probe could equal the noise in data simulated from the same seed.
    return np.random.default_rng([crc32(label.encode()), seed, *indices])
