"""Time large calls on one core and on all cores."""

import os
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import weighin as wi

from .timing import time_fastest_call


def run_benchmarks(arguments):
    rng = np.random.default_rng(0)
    shapes = [(50, 128), (128, 64), 64]
    network = wi.Network.from_weights([rng.standard_normal(s, np.float32) / 8 for s in shapes])
    X = rng.standard_normal((200_000, 50), np.float32)
    y = network.predict(X)[:, 0] + 0.1 * rng.standard_normal(len(X))
    cases = {
        "`permutation`, 200,000 rows": partial(wi.permutation, network, X, y),
        "`shapley`, 2,000 rows": partial(wi.shapley, network, X[:2000]),
        "`sage`, 200,000 rows, `tolerance=0.005`": partial(wi.sage, network, X, y, tolerance=0.005),
        "`explain`, 200,000 rows": partial(wi.explain, network, X, y),
    }
    print(
        f"| 50 features, (128, 64) | 1 core | {os.cpu_count()} cores | Speedup |\n|---|--:|--:|--:|"
    )
    for name, run_case in cases.items():
        if arguments.only in name:
            run_case()
            with threadpool_limits(1):
                serial_seconds = time_fastest_call(partial(run_case, n_jobs=1)).seconds
            seconds = time_fastest_call(run_case).seconds
            speedup = serial_seconds / seconds
            print(f"| {name} | {serial_seconds:.3g} s | {seconds:.3g} s | {speedup:.1f}x |")
