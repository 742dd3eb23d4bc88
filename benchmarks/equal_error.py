"""Compare permutation importance at equal repeats, and at equal Monte Carlo error."""

from typing import NamedTuple

import numpy as np

from .timing import find_fastest_peer, time_fastest_call

EQUAL_REPEAT_COUNT = 5
PEER_REPEAT_COUNT = 20
CANDIDATE_REPEAT_COUNTS = (3, 4, 5, 7, 10, 15, 20)
TRIAL_COUNT = 12


class Speedups(NamedTuple):
    equal_repeats: float
    equal_error: float


def measure_error(compute_values):
    """Return the root of the features' total variance between seeds."""
    return np.sqrt(np.var(list(map(compute_values, range(TRIAL_COUNT))), axis=0, ddof=1).sum())


def compare_permutation(name, run_weighin, create_peers, tolerance=0.05):
    """Print a table row. The functions take `n_repeats`, and weighin's also `random_state`.

    A peer's repeats are independent, so its error follows from that of single repeats.
    """
    run_weighin(EQUAL_REPEAT_COUNT, 0)
    seconds, values = time_fastest_call(lambda: run_weighin(EQUAL_REPEAT_COUNT, 0))
    peer = find_fastest_peer(name, create_peers(EQUAL_REPEAT_COUNT), values, tolerance)
    run_single_repeat = create_peers(1)[peer.name]
    peer_error = measure_error(lambda seed: run_single_repeat()) / np.sqrt(PEER_REPEAT_COUNT)
    for repeat_count in CANDIDATE_REPEAT_COUNTS:
        error = measure_error(lambda seed, count=repeat_count: run_weighin(count, seed))
        if error <= peer_error:
            break
    matched_seconds = time_fastest_call(lambda: run_weighin(repeat_count, 0)).seconds
    peer_seconds = time_fastest_call(create_peers(PEER_REPEAT_COUNT)[peer.name]).seconds
    speedups = Speedups(peer.seconds / seconds, peer_seconds / matched_seconds)
    print(
        f"| {name} | {peer.name} | {seconds:.3g} s | {speedups.equal_repeats:.1f}x "
        f"| {repeat_count} | {error / peer_error:.2f} | {matched_seconds:.3g} s "
        f"| {peer_seconds:.3g} s | {speedups.equal_error:.1f}x |",
        flush=True,
    )
    return speedups


def print_table_header():
    print(
        "| Case | Fastest peer | weighin, 5 repeats | Speedup, 5 repeats each | weighin's repeats "
        "| Error ratio | weighin | Peer, 20 repeats | Speedup, equal error |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")


def print_summary(speedups):
    speedups = np.array([case for case in speedups if case]).reshape(-1, 2)
    for label, values in zip(("equal repeats", "equal error"), speedups.T, strict=True):
        if len(values):
            mean = np.exp(np.log(values).mean())
            print(f"\nAt {label}: geometric mean {mean:.1f}x; worst {values.min():.1f}x.")
