"""The wall time of a new process, with and without cached kernels."""

import os
import subprocess
import sys
import tempfile
import time

SMALL_PROGRAM = """
import numpy as np, weighin as wi
rng = np.random.default_rng(0)
X = rng.normal(size=(179, 5))
for dtype in {dtypes}:
    network = wi.Network.from_weights([rng.normal(size=s).astype(dtype) for s in [(5, 16), 16]])
    print(wi.permutation(network, X.round(), network.predict(X)))
"""


def time_process(python_arguments, cache_directory):
    start_time = time.perf_counter()
    subprocess.run(
        [sys.executable, *map(str, python_arguments)],
        env=os.environ | {"NUMBA_CACHE_DIR": cache_directory},
        capture_output=True,
        check=True,
    )
    return time.perf_counter() - start_time


def run_benchmarks(arguments):
    command, data_directory = ["-m", "weighin"], arguments.data

    def build_table_command(file_name, target):
        return [*command, data_directory / file_name, "--target", target]

    model_arguments = ["--model", data_directory.parent / "models/pima.onnx"]
    cases = {
        "Python, first small result": ["-c", SMALL_PROGRAM.format(dtypes=["f4"])],
        "`weighin --help`": [*command, "--help"],
        "`weighin --demo`": [*command, "--demo"],
        "Pima with its ONNX model": build_table_command("pima.csv", "Outcome") + model_arguments,
        "Titanic, trained and explained": build_table_command("titanic.csv", "Survived"),
        "California, trained and explained": build_table_command(
            "california_housing.csv", "median_house_value"
        ),
    }
    print("| New process | Time |\n|---|--:|")
    with tempfile.TemporaryDirectory() as cache_directory:
        seconds = time_process(["-c", SMALL_PROGRAM.format(dtypes=["f4", "f8"])], cache_directory)
        print(f"| Compiling every kernel, in both precisions | {seconds:.1f} s |")
        for name, python_arguments in cases.items():
            is_runnable = data_directory.exists() or "--target" not in python_arguments
            if arguments.only in name and is_runnable:
                seconds = min(time_process(python_arguments, cache_directory) for _ in range(3))
                print(f"| {name} | {seconds:.2f} s |")
