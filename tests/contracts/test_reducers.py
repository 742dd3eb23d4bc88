"""Every reducer agrees with a plain loop, for predictions in NumPy arrays and PyTorch tensors."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from support import import_framework, sample_normal

from weighin.core.target_types import OutputKind, TargetType
from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import MAX_UNIT_COUNT, draw_derangements
from weighin.data.table_builder import to_table
from weighin.evaluation.backend import BatchEvaluator
from weighin.evaluation.donors import create_donor_sampler
from weighin.evaluation.perturbations import (
    FeatureReplacement,
    RowPairs,
    SeparateReplacements,
    SequentialReplacement,
)
from weighin.evaluation.reducers.base import DonorMean, PredictionGather
from weighin.evaluation.reducers.baseline import summarize_baseline, summarize_rows
from weighin.evaluation.reducers.binned_mean import BinnedDifference, BinnedMean
from weighin.evaluation.reducers.loss_change import LossChange, compute_donor_means
from weighin.evaluation.reducers.marginal_contribution import (
    MarginalContribution,
    draw_antithetic_replacement,
)
from weighin.evaluation.reducers.marginal_loss import MarginalLoss
from weighin.evaluation.reducers.squared_difference import (
    SecondDifference,
    SquaredDifference,
    SquareSummation,
)
from weighin.evaluation.rounding import RoundingBound
from weighin.metrics.base import OpaqueMetric
from weighin.metrics.builtin import REGRESSION_METRICS, get_classification_metrics
from weighin.metrics.objective import Objective
from weighin.metrics.output_spec import OutputSpec
from weighin.stats.accumulators import MeanAccumulator

ROW_COUNT, FEATURE_COUNT, REPEAT_COUNT, FOLD_COUNT, OUTPUT_COUNT = 24, 3, 4, 2, 2
ROWS = np.arange(ROW_COUNT)
X = sample_normal(ROW_COUNT, FEATURE_COUNT)
Y = sample_normal(ROW_COUNT, OUTPUT_COUNT, seed=1)
PAIRS = RowPairs(ROWS, draw_derangements(ROW_COUNT, REPEAT_COUNT, np.random.default_rng(2)))
REPLACEMENT = FeatureReplacement(0, PAIRS)
SEPARATE_FEATURES = (0, 2)
PLAIN_BATCH = RowBatch(to_table(X), ROWS, ROWS.astype(np.int32), Y)
FULL_BATCH = replace(
    PLAIN_BATCH,
    sampling_units=(ROWS // 3).astype(np.int32),
    weights=np.random.default_rng(3).uniform(0.5, 2, ROW_COUNT),
    groups=ROWS // 3,
    folds=ROWS % FOLD_COUNT,
    segments=ROWS % 5 % 3 - 1,
    segment_count=2,
)
REGRESSION_SPEC = OutputSpec(TargetType.REGRESSION, OutputKind.VALUES, ("a", "b"))
SQUARED_ERROR = Objective(REGRESSION_SPEC, REGRESSION_METRICS["neg_mean_squared_error"])


def predict(inputs):
    """Two outputs, which lie in (0, 1) and sum to 1. Features 1 and 2 do not interact."""
    first = 0.5 + 0.2 * np.tanh(inputs[..., 0] * inputs[..., 1]) + 0.2 * np.sin(inputs[..., 2])
    return np.stack([first, 1 - first], axis=-1)


def predict_pair(row, donor, features):
    inputs = X[row].copy()
    inputs[list(features)] = X[donor, list(features)]
    return predict(inputs)


def predict_donor_mean(row, donors, features, weights=None):
    predictions = [predict_pair(row, donor, features) for donor in donors]
    return np.average(predictions, axis=0, weights=None if weights is None else weights[donors])


class LoopEvaluator(BatchEvaluator):
    def __init__(self, convert):
        self.convert = lambda predictions: convert(np.asfortranarray(predictions))

    @property
    def baseline_predictions(self):
        return self.convert(predict(X))

    def predict_perturbed(self, perturbation):
        features, pairs = np.atleast_1d(perturbation.features), perturbation.pairs.flattened
        return self.convert([predict_pair(*pair, features) for pair in zip(*pairs, strict=True)])

    def predict_sequence(self, perturbation):
        pairs = perturbation.pairs
        orders = perturbation.feature_orders.repeat(pairs.repeat_count, axis=0)
        for step in range(1, FEATURE_COUNT + 1):
            arguments = zip(*pairs.flattened, orders[:, :step], strict=True)
            yield self.convert([predict_pair(*items) for items in arguments])

    def compute_gradients(self, path, column_stds):
        raise NotImplementedError

    def predict_at(self, points):
        raise NotImplementedError


@pytest.fixture(params=["numpy", "torch"])
def evaluator(request):
    is_numpy = request.param == "numpy"
    return LoopEvaluator(np.asarray if is_numpy else import_framework("torch").from_numpy)


@pytest.fixture(params=[PLAIN_BATCH, FULL_BATCH], ids=["plain", "with_row_options"])
def batch(request):
    return request.param


def assert_close(actual, expected):
    assert isinstance(actual, np.ndarray)  # only statistics on the host leave a reducer
    np.testing.assert_allclose(actual, expected, atol=1e-11)


def list_segment_indices(batch, row):
    has_segment = batch.segments is not None and batch.segments[row] >= 0
    return [0, 1 + batch.segments[row]] if has_segment else [0]


def create_sampler(batch):
    return create_donor_sampler(batch, REPEAT_COUNT, np.random.default_rng(2))


def draw_replacements(batch, evaluator):
    keys = evaluator.convert(X[:, SEPARATE_FEATURES]).T
    return SeparateReplacements(SEPARATE_FEATURES, create_sampler(batch).draw_donors(keys))


def sum_pair_terms(batch, donors, compute_terms, row_classes=None):
    """Return the sums of a `PairAccumulator` for one feature's `compute_terms(row, donor)`."""
    fold_count = 0 if batch.folds is None else FOLD_COUNT
    sizes = {
        "total": (),
        "by_unit": (MAX_UNIT_COUNT,),
        "by_output": (OUTPUT_COUNT,),
        "by_fold": (fold_count,),
    }
    sums = {name: np.zeros((1 + batch.segment_count, *size)) for name, size in sizes.items()}
    weights, groups = batch.effective_weights, ROWS if batch.groups is None else batch.groups
    for row, repeat in product(ROWS, range(REPEAT_COUNT)):
        donor = int(donors[row, repeat])
        weight = weights[row] * weights[groups != groups[row]].sum() / (ROW_COUNT - 1)
        terms = weight * compute_terms(row, donor)
        for segment in list_segment_indices(batch, row):
            sums["total"][segment] += terms.mean()
            for unit in batch.sampling_units[[row, donor]]:
                sums["by_unit"][segment, unit] += terms.mean()
            if row_classes is None:
                sums["by_output"][segment] += terms / len(terms)
            else:
                sums["by_output"][segment, row_classes[row]] += terms.mean()
            if fold_count:
                sums["by_fold"][segment, batch.folds[row]] += terms.mean()
    return sums


def assert_pair_sums(accumulator, batch, donors, compute_terms, row_classes=None):
    """`compute_terms` takes the row, the donor and the feature."""
    for position, feature in enumerate(SEPARATE_FEATURES[: len(donors)]):
        compute_feature_terms = partial(compute_terms, features=[feature])
        sums = sum_pair_terms(batch, donors[position], compute_feature_terms, row_classes)
        for name, expected in sums.items():
            assert_close(getattr(accumulator, name)[:, position], expected)


def compute_loss_change(row, donor, features):
    return (Y[row] - predict_pair(row, donor, features)) ** 2 - (Y[row] - predict(X[row])) ** 2


def create_loss_change(objective, batch, evaluator):
    weights = create_sampler(batch).compute_segment_weights()
    return LossChange(objective, batch, evaluator.baseline_predictions, weights, FOLD_COUNT)


def test_prediction_gather(evaluator):
    expected = [predict_pair(row, donor, [0]) for row in ROWS for donor in PAIRS.donors[row]]
    assert_close(evaluator.reduce_perturbed(REPLACEMENT, PredictionGather()), expected)


def test_donor_mean(evaluator):
    expected = [predict_donor_mean(row, PAIRS.donors[row], [0]) for row in ROWS]
    assert_close(evaluator.reduce_perturbed(REPLACEMENT, DonorMean(REPEAT_COUNT)), expected)


def test_loss_change(evaluator, batch):
    reducer = create_loss_change(SQUARED_ERROR, batch, evaluator)
    replacements = draw_replacements(batch, evaluator)
    actual = evaluator.reduce_perturbed(replacements, reducer)
    assert_pair_sums(actual, batch, replacements.donors, compute_loss_change)
    weights = sum_pair_terms(batch, PAIRS.donors, lambda row, donor: np.ones(OUTPUT_COUNT))
    for name in ("total", "by_output", "by_fold"):
        assert_close(getattr(reducer.pair_weights, name), weights[name])
    assert_close(reducer.pair_weights.by_unit.sum(axis=1), 2 * weights["total"])


def test_loss_change_variances(evaluator):
    replacements = draw_replacements(PLAIN_BATCH, evaluator)
    reducer = create_loss_change(SQUARED_ERROR, PLAIN_BATCH, evaluator)
    actual, donors = (
        evaluator.reduce_perturbed(replacements, reducer),
        np.asarray(replacements.donors[0]),
    )
    changes = np.array(
        [[compute_loss_change(row, donor, [0]).mean() for donor in donors[row]] for row in ROWS]
    )
    donor_sums = np.bincount(donors.ravel(), changes.ravel())
    donor_squares = (changes**2).sum() - (donor_sums**2).sum() / REPEAT_COUNT
    factor = 1 - REPEAT_COUNT / (ROW_COUNT - 1)
    assert actual.donor_noise[0, 0] == pytest.approx(
        factor * donor_squares * REPEAT_COUNT / (REPEAT_COUNT - 1)
    )
    assert actual.permutation_variance[0, 0] == pytest.approx(
        REPEAT_COUNT**2 * changes.var(axis=1).sum()
    )
    assert actual.monte_carlo_variance[0, 0] == pytest.approx(
        factor * (np.diff(changes) ** 2).sum() / 2
    )


def test_loss_change_by_class(evaluator, batch):
    classes = Y.argmax(axis=1)
    batch = replace(batch, y_true=np.eye(OUTPUT_COUNT)[classes])
    spec = OutputSpec(TargetType.MULTICLASS, OutputKind.PROBABILITIES, ("a", "b"))
    objective = Objective(spec, get_classification_metrics(TargetType.MULTICLASS)["neg_log_loss"])

    def compute_terms(row, donor, features):
        return np.log(predict(X[row]) / predict_pair(row, donor, features))[[classes[row]]]

    replacements = draw_replacements(batch, evaluator)
    actual = evaluator.reduce_perturbed(
        replacements, create_loss_change(objective, batch, evaluator)
    )
    assert_pair_sums(actual, batch, replacements.donors, compute_terms, classes)


def test_loss_change_of_opaque_metric(evaluator, batch):
    def compute_score(y_true, predictions, weights):
        assert isinstance(predictions, np.ndarray)
        if weights is not None and not weights.any():
            raise ValueError
        return -np.average(((y_true - predictions) ** 2).mean(axis=1), weights=weights)

    metric = OpaqueMetric(name="score", higher_is_better=True, score_function=compute_score)
    replacements = draw_replacements(batch, evaluator)
    actual, expected = (
        evaluator.reduce_perturbed(replacements, create_loss_change(objective, batch, evaluator))
        for objective in (Objective(REGRESSION_SPEC, metric), SQUARED_ERROR)
    )
    assert_close(actual.total, expected.total)
    assert np.isfinite(actual.by_unit).all()


def test_donor_means_apply_donor_weights(evaluator, batch):
    donor_weights = None if batch.weights is None else batch.weights[PAIRS.donors]
    predictions = evaluator.predict_perturbed(REPLACEMENT)
    means = compute_donor_means(predictions, evaluator.baseline_predictions, donor_weights)
    expected = [predict_donor_mean(row, PAIRS.donors[row], [0], batch.weights) for row in ROWS]
    assert_close(np.asarray(means), expected)


@pytest.mark.parametrize("scales", [None, np.array([2.0, 0.5])])
def test_squared_difference(evaluator, batch, scales):
    def compute_terms(row, donor, features):
        difference = predict_pair(row, donor, features) - predict(X[row])
        return (difference if scales is None else scales * difference) ** 2

    summation = SquareSummation(create_sampler(batch), evaluator.baseline_predictions, FOLD_COUNT)
    replacements = draw_replacements(batch, evaluator)
    actual = evaluator.reduce_perturbed(replacements, SquaredDifference(summation, scales))
    assert_pair_sums(actual, batch, replacements.donors, compute_terms)


@pytest.mark.parametrize("has_recovered_logits", [False, True])
def test_second_difference(evaluator, batch, has_recovered_logits):
    def compute_terms(row, donor, features):
        joint, first, second, baseline = (
            predict_pair(row, donor, subset) for subset in ([0, 1], [0], [1], [])
        )
        return ((joint - first - second + baseline) / 2) ** 2

    rounding = RoundingBound(
        output_means=predict(X).mean(axis=0),
        output_stds=predict(X).std(axis=0),
        model_epsilon=1e-16,
        output_epsilon=1e-16,
        has_recovered_logits=has_recovered_logits,
        is_recovered_log_odds=np.full(OUTPUT_COUNT, has_recovered_logits),
    )
    summation = SquareSummation(create_sampler(batch), evaluator.baseline_predictions, FOLD_COUNT)
    reducer = SecondDifference(summation, rounding, evaluator, PAIRS)
    interacting = evaluator.reduce_perturbed(FeatureReplacement((0, 1), PAIRS), reducer)
    assert_pair_sums(interacting, batch, PAIRS.donors[None], compute_terms)
    additive = evaluator.reduce_perturbed(FeatureReplacement((1, 2), PAIRS), reducer)
    assert not additive.total.any()


def test_marginal_contribution(evaluator):
    order_count = 3
    rng = np.random.default_rng(4)
    replacement = draw_antithetic_replacement(PAIRS, FEATURE_COUNT, order_count, rng)
    orders = replacement.feature_orders.reshape(ROW_COUNT, REPEAT_COUNT, order_count, 2, -1)
    assert (np.sort(orders) == np.arange(FEATURE_COUNT)).all()
    assert (orders[..., 0, :] == orders[..., 1, ::-1]).all()
    draws = np.zeros((ROW_COUNT, REPEAT_COUNT, order_count, OUTPUT_COUNT, FEATURE_COUNT))
    for row, repeat, draw, direction, step in np.ndindex(orders.shape):
        order, donor = orders[row, repeat, draw, direction], PAIRS.donors[row, repeat]
        change = predict_pair(row, donor, order[:step]) - predict_pair(
            row, donor, order[: step + 1]
        )
        draws[row, repeat, draw, :, order[step]] += change / 2
    final_predictions = evaluator.predict_perturbed(FeatureReplacement((0, 1, 2), PAIRS))
    reducer = MarginalContribution(ROW_COUNT, order_count, final_predictions)
    actual = evaluator.reduce_perturbed(replacement, reducer)
    assert_close(actual.means, draws.mean(axis=(1, 2)))
    variances = draws.var(axis=2, ddof=1).mean(axis=1) / (order_count * REPEAT_COUNT)
    assert_close(actual.variances, variances)


def test_marginal_loss(evaluator):
    def compute_debiased_loss(row, features):
        donors = PAIRS.donors[row]
        full, first, second = (
            np.mean((Y[row] - predict_donor_mean(row, subset, features)) ** 2)
            for subset in (donors, *np.split(donors, 2))
        )
        return 2 * full - (first + second) / 2

    orders = np.random.default_rng(5).permuted(
        np.tile(range(FEATURE_COUNT), (ROW_COUNT, 1)), axis=1
    )
    expected = np.zeros(orders.shape)
    for row, order in enumerate(orders):
        losses = [compute_debiased_loss(row, order[:step]) for step in range(FEATURE_COUNT + 1)]
        expected[row, order] = np.diff(losses)
    reducer = MarginalLoss(SQUARED_ERROR.metric, Y)
    assert_close(
        evaluator.reduce_perturbed(SequentialReplacement(orders, PAIRS), reducer), expected
    )


def sum_binned_values(batch, replicates, bin_count, entries):
    """Return the weights and sums of `entries`, which are (row, bin, values) triples."""
    weights = np.zeros((1 + batch.segment_count, replicates.max() + 1, bin_count))
    sums = np.zeros((*weights.shape, OUTPUT_COUNT))
    for row, bin_index, values in entries:
        index = list_segment_indices(batch, row), replicates[row], bin_index
        weights[index] += batch.effective_weights[row]
        sums[index] += batch.effective_weights[row] * values
    return weights, sums


def test_binned_mean(evaluator, batch):
    replicates = ROWS % 5
    entries = [
        (row, bin_index, predict_pair(row, donor, [0]))
        for (row, bin_index), donor in np.ndenumerate(PAIRS.donors)
    ]
    weights, sums = sum_binned_values(batch, replicates, REPEAT_COUNT, entries)
    actual = evaluator.reduce_perturbed(REPLACEMENT, BinnedMean(batch, replicates, 5))
    assert_close(actual.weights, weights)
    assert_close(actual.sums, sums)


def test_binned_difference(evaluator, batch):
    replicates, bins, edges = ROWS % 5, ROWS % 4, PAIRS.donors[:, :2]
    entries = [
        (row, bins[row], predict_pair(row, upper, [0]) - predict_pair(row, lower, [0]))
        for row, (lower, upper) in enumerate(edges)
    ]
    weights, sums = sum_binned_values(batch, replicates, 4, entries)
    reducer = BinnedDifference(
        batch=batch, bins=bins, bin_count=4, replicates=replicates, replicate_count=5
    )
    actual = evaluator.reduce_perturbed(FeatureReplacement(0, RowPairs(ROWS, edges)), reducer)
    assert_close(actual.weights, weights)
    assert_close(actual.sums, sums)


def test_baseline_and_mean_accumulators(evaluator, batch):
    constant = Y.mean(axis=0)
    baseline = summarize_baseline(SQUARED_ERROR, batch, predict(X), constant)
    means = MeanAccumulator.from_rows(batch, evaluator.baseline_predictions)
    for index, mask in enumerate([np.ones(ROW_COUNT, bool), *batch.segment_masks]):
        weights, segment = batch.effective_weights * mask, baseline.get_segment(index)
        for score, predictions in ((segment.score, predict(X)), (segment.constant_score, constant)):
            losses = ((Y - predictions) ** 2).mean(axis=1)
            assert score == pytest.approx(np.average(losses, weights=weights))
        for summary in (segment, summarize_rows(batch).get_segment(index)):
            assert (summary.row_count, summary.total_weight) == pytest.approx(
                (mask.sum(), weights.sum())
            )
            assert_close(
                summary.unit_weights, np.bincount(batch.sampling_units, weights, MAX_UNIT_COUNT)
            )
        assert_close(
            means.get_segment(index).means, np.average(predict(X), axis=0, weights=weights)
        )
