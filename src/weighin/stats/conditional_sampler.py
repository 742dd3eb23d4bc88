"""Sampling of each feature from its conditional distribution given the other features.

A sampled value always occurs in the data, and is identified by a donor row that contains it. So it
is valid for any encoder or embedding, and back ends treat it like any other permutation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.data.features import FeatureSet
from weighin.data.table import Table
from weighin.network.activations import log_softmax
from weighin.stats.conditional_variables import (
    ConditionalVariable,
    build_term_library,
    encode_variable,
)
from weighin.stats.stepwise import StepwiseFit
from weighin.stats.weighted import compute_weighted_mean

_MAX_FORCED_TERM_COUNT = 100
_MIN_ROWS_PER_FORCED_TERM = 10
_STRONG_NUMERIC_DEPENDENCE = 0.5
# Indicator columns are harder to predict than the numeric variable that they discretize.
_STRONG_CATEGORICAL_DEPENDENCE = 0.3
_ROWS_PER_VARIANCE_BIN = 100
_MAX_VARIANCE_BIN_COUNT = 10
_GRID_POINTS_PER_ROW = 8
_CALIBRATION_SCORE_RANGE = (0.02, 0.98)
_MAX_CALIBRATION_ITERATION_COUNT = 30


@dataclass(frozen=True, eq=False)
class ConditionalModel:
    """A regression of one feature on the others."""

    variable: ConditionalVariable
    fit: StepwiseFit
    strongest_predictor: int | None  # a feature index, or None if no term was selected
    weights: FloatArray | None  # row weights with a mean of 1
    effective_row_count: float

    @property
    def explained_variance_ratio(self) -> float:
        if self.strongest_predictor is None:
            return 0.0
        explained_variance = _compute_total_variance(self.fit.fitted_values, self.weights)
        return float(
            explained_variance / _compute_total_variance(self.variable.values, self.weights)
        )

    @property
    def is_strongly_dependent(self) -> bool:
        is_numeric = self.variable.category_codes is None
        threshold = _STRONG_NUMERIC_DEPENDENCE if is_numeric else _STRONG_CATEGORICAL_DEPENDENCE
        return self.explained_variance_ratio >= threshold

    @property
    def residuals(self) -> FloatArray:
        return np.asarray(self.variable.values - self.fit.fitted_values)

    def compute_sort_keys(self) -> FloatArray:
        """Return the order in which to stratify the marginal donors of `sample_donors`."""
        if self.variable.category_codes is not None:  # its draws do not depend on the donors
            return np.zeros(len(self.variable.values))
        return np.ascontiguousarray(self._residual_distribution[0][:, 0], np.float64)

    def sample_donors(self, donors: IntArray, rng: np.random.Generator) -> IntArray:
        """Convert marginal `donors`, of shape (row_count, repeat_count), to conditional ones."""
        if self.strongest_predictor is None:
            return donors
        codes = self.variable.category_codes
        if codes is None:
            return self._sample_numeric_donors(donors)
        probabilities = _calibrate_probabilities(self.fit.fitted_values, codes, self.weights)
        return _sample_categorical_donors(probabilities, codes, donors.shape[1], rng)

    @cached_property
    def _residual_distribution(self) -> tuple[FloatArray, FloatArray]:
        """The standardized residuals, and each row's residual standard deviation."""
        row_count = self.effective_row_count
        residuals = self.residuals * np.sqrt(row_count / (row_count - len(self.fit.terms)))
        stds = _estimate_local_stds(
            self.fit.fitted_values[:, 0], residuals, self.weights, row_count
        )
        return residuals / stds, stds

    def _sample_numeric_donors(self, donors: IntArray) -> IntArray:
        """Add each donor's rescaled residual to the fitted value, and find the nearest row."""
        values, missing_mask = self.variable.values, self.variable.missing_mask
        standardized, stds = self._residual_distribution
        draws = self.fit.fitted_values[:, None] + stds[:, None] * standardized.take(donors, axis=0)
        if missing_mask is None:
            return _find_nearest_rows(values, draws)
        observed_rows = np.flatnonzero(~missing_mask)
        observed_donors = observed_rows[_find_nearest_rows(values[observed_rows], draws)]
        return np.where(missing_mask[donors], donors, observed_donors)


class ConditionalSampler:
    """Fits conditional models for the features of a table, which share one term library."""

    def __init__(
        self, table: Table, features: FeatureSet, weights: FloatArray | None = None
    ) -> None:
        self.variables = [
            encode_variable(table, columns, features.category_code_columns)
            for columns in features.columns
        ]
        self.term_library = build_term_library(self.variables, weights)
        row_count = round(self.term_library.effective_row_count)
        # Many weak linear dependences add up, but stepwise selection would reject each of them.
        linear_term_count = sum(variable.values.shape[1] for variable in self.variables)
        max_count = min(row_count // _MIN_ROWS_PER_FORCED_TERM, _MAX_FORCED_TERM_COUNT)
        self.forced_term_count = linear_term_count if linear_term_count <= max_count else 0

    def fit_feature(self, feature_index: int) -> ConditionalModel:
        variable = self.variables[feature_index]
        library = self.term_library
        fit = library.fit_stepwise(
            variable.values, feature_index, forced_term_count=self.forced_term_count
        )
        predictor = library.get_source_feature(fit.terms[0]) if fit.terms else None
        return ConditionalModel(
            variable, fit, predictor, library.weights, library.effective_row_count
        )


def _compute_total_variance(values: FloatArray, weights: FloatArray | None) -> float:
    deviations = values - compute_weighted_mean(values, weights)
    return float(compute_weighted_mean(deviations**2, weights).sum())


def _estimate_local_stds(
    fitted_values: FloatArray,
    residuals: FloatArray,
    weights: FloatArray | None,
    effective_row_count: float,
) -> FloatArray:
    """Return the residual standard deviation in each row's quantile bin of `fitted_values`."""
    bin_count = round(effective_row_count) // _ROWS_PER_VARIANCE_BIN
    bin_count = min(max(bin_count, 1), _MAX_VARIANCE_BIN_COUNT)
    bin_indices = _assign_quantile_bins(fitted_values, weights, bin_count)
    squares = (residuals**2).mean(axis=1)
    square_sums = np.bincount(bin_indices, squares if weights is None else squares * weights)
    bin_weights = np.bincount(bin_indices, weights)
    variances = square_sums[bin_indices] / bin_weights[bin_indices]
    return np.asarray(np.sqrt(variances + 1e-18)[:, None])


def _assign_quantile_bins(
    values: FloatArray, weights: FloatArray | None, bin_count: int
) -> IntArray:
    """Split the rows into bins of equal weight. Every non-empty bin has a positive weight."""
    order = np.argsort(values)
    ranks = np.argsort(order)
    if weights is None:
        return np.asarray(ranks * bin_count // len(values))
    preceding_weights = np.append(0, weights[order].cumsum())[ranks]
    bin_indices = (preceding_weights * bin_count / weights.sum()).astype(int)
    return np.asarray(np.minimum(bin_indices, min(bin_indices[weights > 0].max(), bin_count - 1)))


def _find_nearest_rows(values: FloatArray, queries: FloatArray) -> IntArray:
    """Return indices into `values` for `queries` of shape (row_count, repeat_count, dimension)."""
    if values.shape[1] > 1:
        from scipy.spatial import KDTree

        return np.asarray(KDTree(values).query(queries)[1])
    order = np.argsort(values[:, 0], kind="stable")
    sorted_values = values[order, 0]
    # A lookup table is ten times faster than a binary search per query. Its grid is uniform in
    # asinh, so that it also resolves heavy tails.
    center = np.median(sorted_values)
    scale = np.median(np.abs(sorted_values - center)[sorted_values != center])
    low, high = np.arcsinh((sorted_values[[0, -1]] - center) / scale)
    interval_count = _GRID_POINTS_PER_ROW * len(sorted_values)
    grid = center + scale * np.sinh(np.linspace(low, high, interval_count + 1))
    midpoints = (sorted_values[1:] + sorted_values[:-1]) / 2
    lookup_table = order[np.searchsorted(midpoints, grid)]
    positions = np.arcsinh(((queries[:, :, 0] - center) / scale).astype(np.float32))
    positions = (positions - float(low)) * float(interval_count / (high - low)) + 0.5
    return np.asarray(lookup_table.take(positions.astype(np.intp), mode="clip"))


def _calibrate_probabilities(
    scores: FloatArray, codes: IntArray, weights: FloatArray | None
) -> FloatArray:
    """Convert least-squares scores to class probabilities by multinomial logistic regression."""
    from scipy.optimize import minimize

    clipped = np.clip(scores, *_CALIBRATION_SCORE_RANGE)
    predictors = np.stack([scores, np.log(clipped / (1 - clipped))]).transpose(0, 2, 1)
    indicators = np.eye(scores.shape[1])[codes].T
    weighted_indicators = indicators if weights is None else indicators * weights

    def compute_log_probabilities(parameters: FloatArray) -> FloatArray:
        logits = np.tensordot(parameters[:2], predictors, 1) + parameters[2:, None]
        return np.asarray(log_softmax(logits.T).T)

    def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        log_probabilities = compute_log_probabilities(parameters)
        errors = np.exp(log_probabilities) - indicators
        if weights is not None:
            errors *= weights
        gradient = np.append(np.tensordot(predictors, errors, 2), errors.sum(axis=1))
        return -(log_probabilities * weighted_indicators).sum() / len(codes), gradient / len(codes)

    solution = minimize(
        compute_loss_and_gradient,
        np.append([0.0, 1.0], np.zeros(len(indicators))),  # two slopes, then class intercepts
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_CALIBRATION_ITERATION_COUNT},
    )
    return np.asarray(np.exp(compute_log_probabilities(solution.x)).T)


def _sample_categorical_donors(
    probabilities: FloatArray, codes: IntArray, repeat_count: int, rng: np.random.Generator
) -> IntArray:
    # Systematic sampling across a row's repeats has lower variance than independent draws.
    strata = rng.permuted(np.tile(np.arange(repeat_count), (len(codes), 1)), axis=1)
    stratified_uniforms = (strata + rng.random((len(codes), 1))) / repeat_count
    categories = np.zeros(stratified_uniforms.shape, int)
    for cumulative_probability in probabilities.cumsum(axis=1).T[:-1]:
        categories += stratified_uniforms > cumulative_probability[:, None]
    counts = np.bincount(codes)
    offsets = (rng.random(categories.shape) * counts[categories]).astype(int)
    sorted_positions = (counts.cumsum() - counts)[categories] + offsets
    return np.asarray(np.argsort(codes, kind="stable")[sorted_positions])
