"""Command-line arguments and process-level parallelism for the simulations."""

import argparse
from concurrent.futures import ProcessPoolExecutor


def run_simulations(simulate, cases, description, default_trial_count, get_name=str):
    """Return `(case, simulate(case, trial_count))` for each case that the arguments select."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("substrings", nargs="*", help="run only the cases whose name contains one")
    parser.add_argument("--trials", type=int, default=default_trial_count)
    arguments = parser.parse_args()
    substrings = arguments.substrings or [""]
    selected = [case for case in cases if any(text in get_name(case) for text in substrings)]
    results = ProcessPoolExecutor().map(simulate, selected, [arguments.trials] * len(selected))
    return zip(selected, results, strict=True)
