"""Measure the cross-validated accuracy or R2 of study's networks on public data, over three seeds.

python -m benchmarks.model_quality [DATA_DIRECTORY]
"""

import sys
from pathlib import Path

import numpy as np

import weighin as wi

DATASETS = {
    "Titanic": ("titanic.csv", "Survived", {}),
    "California housing": ("california_housing.csv", "median_house_value", {}),
    "Bike sharing (random folds, no leaking columns)": (
        "bike_hour.csv",
        "cnt",
        {"drop": ["casual", "registered"], "time": False},
    ),
    "Red wine": ("winequality-red.csv", "quality", {}),
    "Adult census": ("adult.data", -1, {}),
    "Telco churn": ("telco_churn.csv", "Churn", {}),
}


def main():
    directory = Path(sys.argv[1] if sys.argv[1:] else "../shared/data")
    print("| Dataset | Metric | Network | Worst seed | Linear baseline |\n|---|---|--:|--:|--:|")
    for name, (file_name, target, options) in DATASETS.items():
        reports = (
            wi.study(directory / file_name, target, methods="garson", random_state=seed, **options)
            for seed in range(3)
        )
        runs = [report.settings["quality"] for report in reports]
        network, linear = (np.array([run[key] for run in runs]) for key in ("model", "linear"))
        cells = f"{network.mean():.3f} | {network.min():.3f} | {linear.mean():.3f}"
        print(f"| {name} | {runs[0]['score']} | {cells} |")


if __name__ == "__main__":
    main()
