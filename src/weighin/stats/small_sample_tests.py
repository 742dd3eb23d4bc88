"""Tests for up to about 150 independent rows, where held-out losses have too little power.

One is the analysis of variance. The other uses a Gaussian process, the infinite-width limit of a
neural network, and so detects any smooth effect. In both, `blocks` contains one array of shape
(row_count, encoded_column_count) per feature.
"""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, logsumexp, softmax

from weighin.core.arrays import FloatArray
from weighin.core.seeding import create_rng

_MIN_RESIDUAL_DEGREES_OF_FREEDOM = 3
_TINY_SAMPLE_ROW_COUNT = 20
_TERM_REMOVAL_P_VALUE = 0.25

_KERNEL_SCALES = (0.02, 0.08, 0.3)
_TESTED_DISTANCE_WEIGHTS = (0.1, 1.0)
_NOISE_VARIANCES = np.geomspace(1e-4, 10, 11)
_REPLICATE_COUNT = 999


class _Term(NamedTuple):
    feature_indices: set[int]
    columns: FloatArray


class _LeastSquaresFit(NamedTuple):
    terms: list[_Term]
    residual_sum_of_squares: float
    rank: int


def combine_p_values_simes(p_values: Sequence[float]) -> float:
    """Return Simes's p-value for the intersection of several null hypotheses."""
    ranks = np.arange(1, len(p_values) + 1)
    return float(min((np.sort(p_values) * len(p_values) / ranks).min(), 1))


def compute_anova_p_values(
    blocks: list[FloatArray], tested_indices: Collection[int], y: FloatArray
) -> list[float]:
    """Run two F-tests in the largest supported model, which is at most quadratic.

    The first tests the linear terms of the features in `tested_indices`, and the second tests all
    the terms that involve them. The result is empty if there are too few rows for a linear model.
    """
    full_fit = _select_polynomial_model(blocks, y)
    if full_fit is None:
        return []
    p_values = []
    for candidate_count in (len(blocks), len(full_fit.terms)):
        retained_terms = [
            term
            for index, term in enumerate(full_fit.terms)
            if index >= candidate_count or term.feature_indices.isdisjoint(tested_indices)
        ]
        p_values.append(_run_f_test(_fit_least_squares(retained_terms, y), full_fit, len(y)))
    return p_values


def _select_polynomial_model(blocks: list[FloatArray], y: FloatArray) -> _LeastSquaresFit | None:
    row_count = len(y)
    leading_columns = list(enumerate(block[:, :1] - block[:, :1].mean() for block in blocks))
    linear_terms = [_Term({index}, block) for index, block in enumerate(blocks)]
    square_terms = [_Term({index}, column**2) for index, column in leading_columns]
    product_terms = [
        _Term({i, j}, first * second)
        for (i, first), (j, second) in combinations(leading_columns[: row_count // 2], 2)
    ]
    min_nonlinear_freedom = (
        _MIN_RESIDUAL_DEGREES_OF_FREEDOM if row_count < _TINY_SAMPLE_ROW_COUNT else row_count / 3
    )
    fits = []
    for terms, min_freedom in (
        (linear_terms, _MIN_RESIDUAL_DEGREES_OF_FREEDOM),
        (linear_terms + square_terms, min_nonlinear_freedom),
        (linear_terms + square_terms + product_terms, min_nonlinear_freedom),
    ):
        fit = _fit_least_squares(terms, y)
        if row_count - fit.rank >= min_freedom:
            fits.append(fit)
    # Backward elimination of the higher-order terms for which there is no evidence.
    while len(fits) > 1 and _run_f_test(fits[-2], fits[-1], row_count) > _TERM_REMOVAL_P_VALUE:
        fits.pop()
    return fits[-1] if fits else None


def _run_f_test(reduced: _LeastSquaresFit, full: _LeastSquaresFit, row_count: int) -> float:
    numerator_freedom = full.rank - reduced.rank
    if numerator_freedom <= 0:
        return 1.0
    residual_freedom = row_count - full.rank
    reduction = max(reduced.residual_sum_of_squares - full.residual_sum_of_squares, 0)
    residual_variance = full.residual_sum_of_squares / residual_freedom + 1e-12
    f_statistic = reduction / numerator_freedom / residual_variance
    return float(fdtrc(numerator_freedom, residual_freedom, f_statistic))


def _fit_least_squares(terms: list[_Term], y: FloatArray) -> _LeastSquaresFit:
    design = np.hstack([np.ones((len(y), 1)), *(term.columns for term in terms)])
    coefficients, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-6)
    return _LeastSquaresFit(terms, float(((y - design @ coefficients) ** 2).sum()), int(rank))


class _GaussianProcessMixture:
    """Gaussian processes with the kernel `1 + exp(-scale * squared_distance)`, on a grid."""

    def __init__(self, squared_distances: list[FloatArray]) -> None:
        self._eigendecompositions = [
            np.linalg.eigh(1 + np.exp(-scale * distances))
            for distances in squared_distances
            for scale in _KERNEL_SCALES
        ]

    def compute_log_likelihoods(self, Y: FloatArray) -> FloatArray:
        """Return shape (kernel_count, noise_count, column_count), profiling out the variance."""
        log_likelihoods = []
        for eigenvalues, eigenvectors in self._eigendecompositions:
            variances = np.maximum(eigenvalues, 0) + _NOISE_VARIANCES[:, None]
            quadratic_forms = (1 / variances) @ (eigenvectors.T @ Y) ** 2
            log_determinants = np.log(variances).sum(axis=1)[:, None]
            log_likelihoods.append(-(len(Y) * np.log(quadratic_forms) + log_determinants) / 2)
        return np.array(log_likelihoods)

    def compute_log_evidence(self, Y: FloatArray) -> FloatArray:
        return np.asarray(logsumexp(self.compute_log_likelihoods(Y), axis=(0, 1)))

    def sample_posterior_predictive(self, y: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return replicated targets of shape (row_count, _REPLICATE_COUNT)."""
        probabilities = softmax(self.compute_log_likelihoods(y[:, None]).ravel())
        counts = rng.multinomial(_REPLICATE_COUNT, probabilities / probabilities.sum())
        replicates = []
        for grid_index, count in enumerate(counts):
            kernel_index, noise_index = divmod(grid_index, len(_NOISE_VARIANCES))
            eigenvalues, eigenvectors = self._eigendecompositions[kernel_index]
            eigenvalues = np.maximum(eigenvalues, 0)
            noise_variance = _NOISE_VARIANCES[noise_index]
            projections = eigenvectors.T @ y
            shrinkage = eigenvalues / (eigenvalues + noise_variance)
            signal_variance = np.mean(projections**2 / (eigenvalues + noise_variance))
            stds = np.sqrt(signal_variance * noise_variance * (1 + shrinkage))
            draws = shrinkage * projections + stds * rng.standard_normal((count, len(y)))
            replicates.append(eigenvectors @ draws.T)
        return np.hstack(replicates)


def compute_gaussian_process_p_values(
    blocks: list[FloatArray], tested_indices: Collection[int], Y: FloatArray
) -> list[float]:
    """Return a posterior predictive p-value for each column of `Y`.

    The statistic is the log Bayes factor for including the features in `tested_indices`, and the
    replicates come from the model without them.
    """
    squared_distances = [((block[:, None] - block) ** 2).sum(axis=2) for block in blocks]
    tested_count = len(tested_indices)
    tested_distances = sum(squared_distances[index] for index in tested_indices) / tested_count
    other_distances = np.sum(squared_distances, axis=0) - tested_distances * tested_count
    null_model = _GaussianProcessMixture([other_distances])
    full_model = _GaussianProcessMixture(
        [other_distances + weight * tested_distances for weight in _TESTED_DISTANCE_WEIGHTS]
    )
    p_values = []
    for y in Y.T:
        replicates = null_model.sample_posterior_predictive(y, create_rng(0, "process"))
        targets = np.column_stack([y, replicates])
        statistics = full_model.compute_log_evidence(targets)
        statistics -= null_model.compute_log_evidence(targets)
        # Beyond the largest replicate, the tail probability of a likelihood ratio decays as its
        # reciprocal.
        excess = max(statistics[0] - statistics[1:].max(), 0)
        p_values.append(float(np.mean(statistics >= statistics[0]) * np.exp(-excess)))
    return p_values
