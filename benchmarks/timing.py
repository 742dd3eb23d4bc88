"""Timing with warm-up, in which every implementation reports its fastest of several runs."""

import time
from typing import Any, NamedTuple

import numpy as np

MAX_RUN_COUNT = 5
TIMEOUT_SECONDS = 2.5  # for the repeated runs of one implementation
# A first run may include starting a pool or compiling, so peers this close to the fastest rerun.
RERUN_MARGIN_SECONDS = 3


class Timing(NamedTuple):
    seconds: float
    result: Any


def time_call(function):
    time.sleep(0.15)  # the previous implementation's threads may still be busy-waiting
    start_time = time.perf_counter()
    result = function()
    return Timing(time.perf_counter() - start_time, result)


def time_fastest_call(function):
    durations = []
    while len(durations) < MAX_RUN_COUNT and sum(durations) < TIMEOUT_SECONDS:
        seconds, result = time_call(function)
        durations.append(seconds)
    return Timing(min(durations), result)


class Peer(NamedTuple):
    name: str
    seconds: float
    difference: float  # the largest of any peer from weighin, relative to the largest value


def find_fastest_peer(name, peers, values, tolerance):
    """All peers return importance values, which must agree with `values` within `tolerance`."""
    first_runs = {peer: time_call(function) for peer, function in peers.items()}
    cutoff = min(run.seconds for run in first_runs.values()) + RERUN_MARGIN_SECONDS
    peer_seconds = {
        peer: min(run.seconds, time_fastest_call(peers[peer]).seconds)
        for peer, run in first_runs.items()
        if run.seconds < cutoff
    }
    differences = [
        np.abs(np.ravel(run.result) - np.ravel(values)).max() for run in first_runs.values()
    ]
    difference = max(differences) / np.abs(values).max()
    if not difference <= tolerance:
        raise SystemExit(f"{name}: the results differ by {difference:.1%} of the largest value.")
    fastest_peer = min(peer_seconds, key=peer_seconds.get)
    return Peer(fastest_peer, peer_seconds[fastest_peer], difference)


def compare_with_peers(name, run_weighin, peers, tolerance=0.05):
    """Print a table row with the speedup over the fastest peer."""
    run_weighin()
    seconds, values = time_fastest_call(run_weighin)
    peer = find_fastest_peer(name, peers, values, tolerance)
    speedup = peer.seconds / seconds
    timings = f"{seconds:.3g} s | {peer.name} | {peer.seconds:.3g} s"
    print(f"| {name} | {timings} | {speedup:.{1 + (speedup < 2.5)}f}x | {peer.difference:.1%} |")


def print_table_header():
    print("| Case | weighin | Fastest peer | Peer time | Speedup | Largest difference |")
    print("|---|--:|---|--:|--:|--:|")
