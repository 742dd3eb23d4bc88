"""Measure time and memory as the row count grows, each case in a new process (Linux only)."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import weighin as wi

from .timing import time_call


def measure_case(row_count, memory_map_directory):
    """Return the time in seconds, and the peak memory beyond the input in gigabytes."""
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal(shape, np.float32) / 8 for shape in [(100, 64), (64, 32), 32]]
    network, X = wi.Network.from_weights(weights), rng.standard_normal((row_count, 100), np.float32)
    y = np.concatenate([network.predict(chunk) for chunk in np.array_split(X, 100)])
    if memory_map_directory:
        path = Path(memory_map_directory, "X.npy")
        np.save(path, X)
        del X
        X = np.load(path, mmap_mode="r")
    wi.permutation(network, X[:100], y[:100])
    run_weighin = partial(wi.permutation, network, X, y, n_repeats=5)
    seconds = min(time_call(run_weighin).seconds for _ in range(2))
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return seconds, (1024 * int(status["VmHWM"].split()[0]) - X.nbytes) / 1e9


def run_benchmarks(arguments):
    print("| Rows x 100, float32, (64, 32) | Time | Peak memory beyond the input |\n|---|--:|--:|")
    for row_count, is_mapped in ((200_000, False), (2_000_000, False), (2_000_000, True)):
        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            future = pool.submit(measure_case, row_count, directory if is_mapped else None)
            seconds, gigabytes = future.result()
        name = f"{row_count:,}{', from a memory map' * is_mapped}"
        print(f"| {name} | {seconds:.2f} s | {gigabytes:.2f} GB |")
