"""Time permutation importance on dense networks."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.metrics import make_scorer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import weighin as wi

from .equal_error import compare_permutation, print_summary, print_table_header
from .networks import convert_to_sklearn, make_dataset, train_mlp
from .peers import create_captum_peers, create_loop_peers, create_sklearn_peers

REFERENCE_CASES = [
    (20_000, 50, (100,)),
    (20_000, 50, (64, 32)),
    (20_000, 20, (256, 128, 64)),
    (2000, 1000, (128, 64)),
    (10_000, 30, (512, 512, 512)),
]
UNTUNED_CASES = [
    (20_000, 50, (100,), "tanh"),
    (20_000, 50, (100,), "relu", 2),
    (20_000, 30, (128, 64), "relu", 10),
    (20_000, 30, (128, 128), "gelu"),
    (5000, 20, (512, 512), "tanh"),
    (20_000, 50, (64, 32), "relu", 0, np.float64),
    (300_000, 8, (16,)),
    (1000, 12, (30, 30)),
]


def benchmark_mlp(
    arguments,
    row_count,
    feature_count,
    hidden_sizes,
    activation="relu",
    class_count=0,
    dtype=np.float32,
):
    name = f"{row_count:,} x {feature_count:,}, ({', '.join(map(str, hidden_sizes))})"
    name += f", {activation}" * (activation != "relu")
    name += f", {class_count} classes" * bool(class_count) + ", float64" * (dtype == np.float64)
    if arguments.only not in name:
        return None
    model = module = train_mlp(feature_count, hidden_sizes, activation, class_count, dtype)
    X, y = make_dataset(row_count, feature_count, class_count, dtype)
    if activation != "gelu":  # scikit-learn has no GELU
        model = convert_to_sklearn(module, X, y, activation, class_count)

    def create_peers(repeat_count):
        peers = create_loop_peers(module, X, y, class_count, repeat_count)
        peers |= create_captum_peers(module, X, y, class_count, repeat_count)
        if model is not module:
            scoring = "neg_log_loss" if class_count else "neg_mean_squared_error"
            peers |= create_sklearn_peers(model, X, y, scoring, repeat_count)
        return peers

    return compare_permutation(name, partial(run_permutation, model, X, y), create_peers, 0.1)


def run_permutation(model, X, y, repeat_count, seed):
    return wi.permutation(model, X, y, n_repeats=repeat_count, random_state=seed).values


def compute_clipped_log_loss(y, probabilities):
    """Clip at weighin's threshold, so that both libraries compute the same quantity."""
    return -np.log(np.abs(probabilities + np.asarray(y) - 1).clip(1e-7, 1 - 1e-7)).mean()


def benchmark_adult_pipeline(arguments):
    """Of the peers, only scikit-learn accepts a pipeline with a frame of strings."""
    name, path = (
        "Adult census, one-hot pipeline, (128, 64), log loss",
        arguments.data / "adult.data",
    )
    if arguments.only not in name or not path.exists():
        return None
    table = pd.read_csv(path, header=None, skipinitialspace=True).add_prefix("c")
    X, y = table.iloc[:, :-1], (table.iloc[:, -1] == ">50K").astype(int)
    text_columns = make_column_selector(dtype_exclude="number")
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), text_columns), remainder=StandardScaler()
    )
    classifier = MLPClassifier(hidden_layer_sizes=(128, 64), max_iter=10, random_state=0)
    model = make_pipeline(encoder, classifier).fit(X, y)
    scorer = make_scorer(
        compute_clipped_log_loss, response_method="predict_proba", greater_is_better=False
    )
    create_peers = partial(create_sklearn_peers, model, X, y, scorer)
    return compare_permutation(name, partial(run_permutation, model, X, y), create_peers)


def run_reference_cases(arguments):
    print_table_header()
    speedups = [benchmark_mlp(arguments, *case) for case in REFERENCE_CASES]
    print_summary([*speedups, benchmark_adult_pipeline(arguments)])


def run_untuned_cases(arguments):
    print_table_header()
    print_summary([benchmark_mlp(arguments, *case) for case in UNTUNED_CASES])
