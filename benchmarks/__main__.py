"""Time weighin against other libraries, and check that their results agree.

    python -m benchmarks [SECTION ...] [--only SUBSTRING] [--data DIRECTORY]

Run it on an idle machine.
"""

import argparse
import os
import platform
import warnings
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

SECTIONS = {
    "permutation": ("permutation", "run_reference_cases"),
    "untuned": ("permutation", "run_untuned_cases"),
    "architectures": ("architectures", "run_benchmarks"),
    "other-methods": ("other_methods", "run_benchmarks"),
    "attribution": ("attribution", "run_benchmarks"),
    "adaptive": ("adaptive", "run_benchmarks"),
    "threads": ("threads", "run_benchmarks"),
    "startup": ("startup", "run_benchmarks"),
    "scaling": ("scaling", "run_benchmarks"),
}
REPORTED_PACKAGES = [
    "numpy",
    "numba",
    "scikit-learn",
    "torch",
    "captum",
    "sage-importance",
    "hidimstat",
    "shap",
    "keras",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    parser.add_argument("--only", default="", help="run only the cases whose name contains this")
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data"), help="the directory of public datasets"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    versions = ", ".join(f"{package} {version(package)}" for package in REPORTED_PACKAGES)
    print(f"{platform.machine()}, {os.cpu_count()} cores; {versions}")
    for section in arguments.sections or SECTIONS:
        module_name, function_name = SECTIONS[section]
        print(f"\n## {section}\n")
        getattr(import_module(f"benchmarks.{module_name}"), function_name)(arguments)


if __name__ == "__main__":
    main()
