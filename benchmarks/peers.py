"""Permutation importance in other libraries, each in the settings most likely to be fastest.

Each function returns a dict from a label to a function that computes the importance values.
"""

from functools import partial

import numpy as np
import torch
from captum.attr import FeaturePermutation
from sklearn.inspection import permutation_importance

from .networks import compute_loss


def create_sklearn_peers(model, X, y, scoring, repeat_count):
    def compute_importance(n_jobs):
        return permutation_importance(
            model, X, y, scoring=scoring, n_repeats=repeat_count, n_jobs=n_jobs
        ).importances_mean

    return {f"scikit-learn, n_jobs={n}": partial(compute_importance, n) for n in (1, 2)}


def create_captum_peers(module, X, y, class_count, repeat_count):
    X, y = torch.from_numpy(X), torch.from_numpy(y)
    method = FeaturePermutation(lambda rows: -compute_loss(module(rows), y, class_count).reshape(1))

    @torch.no_grad()
    def compute_importance():
        return np.mean([method.attribute(X).numpy()[0] for _ in range(repeat_count)], axis=0)

    return {"Captum": compute_importance}


def create_loop_peers(module, X, y, class_count, repeat_count, batch_sizes=(1024, 4096, 32768)):
    """Create PyTorch loops that permute one feature of the last axis in place, and restore it."""
    X, y = torch.from_numpy(X.copy()), torch.from_numpy(y)

    @torch.inference_mode()
    def compute_importance(batch_size):
        def evaluate_loss():
            outputs = torch.cat([module(batch) for batch in X.split(batch_size)])
            return compute_loss(outputs, y, class_count).item()

        baseline, values = evaluate_loss(), np.zeros(X.shape[-1])
        permutations = [torch.randperm(len(X)) for _ in range(repeat_count)]
        for feature_index in range(X.shape[-1]):
            column = X[..., feature_index].clone()
            for permutation in permutations:
                X[..., feature_index] = column[permutation]
                values[feature_index] += (evaluate_loss() - baseline) / repeat_count
            X[..., feature_index] = column
        return values

    distinct_sizes = sorted({min(size, len(X)) for size in batch_sizes})
    return {
        f"PyTorch loop, batch {size}": partial(compute_importance, size) for size in distinct_sizes
    }
