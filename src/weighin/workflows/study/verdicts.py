"""Assign each feature of a study the verdict "yes", "shared" or "no"."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.results.types.importance import Importance
from weighin.stats.intervals import apply_benjamini_hochberg
from weighin.workflows.study.clusters import Clusters, find_clusters
from weighin.workflows.study.feature_tests import FeaturePValues, FeatureTester, SampleRegime
from weighin.workflows.study.held_out_tests import combine_p_values_bonferroni, run_held_out_tests

# Computes permutation importance, given the column names of each feature group.
type JointPermutation = Callable[[dict[str, list[str]]], Importance]


@dataclass(frozen=True, eq=False)
class Verdicts:
    labels: tuple[str, ...]
    p_values: FloatArray  # of the test that decided each verdict; NaN for probes
    significant_clusters: Importance | None


def assign_verdicts(tester: FeatureTester, permute_jointly: JointPermutation) -> Verdicts:
    """Assign "yes" for a conditional association, and "shared" for a marginal or joint one."""
    conditional, marginal = _compute_feature_p_values(tester)
    indices, is_wide = tester.tested_indices, tester.regime == SampleRegime.WIDE
    is_necessary, is_shared = np.zeros((2, len(conditional)), bool)
    is_necessary[indices] = apply_benjamini_hochberg(conditional[indices])
    is_shared[indices] = apply_benjamini_hochberg(marginal[indices])
    p_values = np.where(~is_necessary & (is_shared | is_wide), marginal, conditional)
    is_significant = is_necessary | is_shared

    has_lags = bool(tester.dataset.lag_columns)
    # With dependent rows, a null feature may be spuriously correlated with a significant one.
    can_inherit_significance = not (has_lags or tester.dataset.dependence.is_dependent)
    clusters = find_clusters(tester.dataset, tester.features.names, indices)
    if can_inherit_significance:
        clusters = {name: c for name, c in clusters.items() if not is_necessary[c].all()}
    elif not has_lags:
        clusters = {name: c for name, c in clusters.items() if not is_significant[c].any()}
    result = _find_significant_clusters(tester, clusters, permute_jointly) if clusters else None

    should_report_clusters = has_lags or is_wide
    if result is not None:
        for name, p_value in zip(result.features, cast(FloatArray, result.p_values), strict=True):
            undecided = [index for index in clusters[name] if not is_significant[index]]
            is_only_evidence = undecided == clusters[name]
            should_report_clusters |= is_only_evidence
            if can_inherit_significance or is_only_evidence:
                is_shared[undecided] = True
                p_values[undecided] = p_value

    is_probe = tester.features.probe_mask
    labels = np.select([is_probe, is_necessary, is_shared], ["probe", "yes", "shared"], "no")
    return Verdicts(
        tuple(labels.tolist()),
        np.where(is_probe, np.nan, p_values),
        result if should_report_clusters else None,
    )


def _compute_feature_p_values(tester: FeatureTester) -> FeaturePValues:
    if tester.regime == SampleRegime.HELD_OUT:
        return run_held_out_tests(tester)
    conditional, marginal = np.ones((2, len(tester.features)))
    for index in tester.tested_indices:
        if tester.regime == SampleRegime.SMALL:
            conditional[index] = tester.compute_small_sample_p_value(index)
        else:
            marginal[index] = tester.compute_marginal_p_value([index])
    return FeaturePValues(conditional, marginal)


def _find_significant_clusters(
    tester: FeatureTester, clusters: Clusters, permute_jointly: JointPermutation
) -> Importance | None:
    """Test each cluster by joint permutation, and by its first principal component."""
    column_names, feature_columns = tester.batch.table.values.columns, tester.features.columns
    feature_groups = {
        name: [column_names[column] for index in members for column in feature_columns[index]]
        for name, members in clusters.items()
    }
    joint = permute_jointly(feature_groups)
    indices = np.array([joint.features.index(name) for name in clusters], int)
    p_values = combine_p_values_bonferroni(
        np.nan_to_num(cast(FloatArray, joint.p_values)[indices], nan=1.0),
        np.array([tester.compute_marginal_p_value(members) for members in clusters.values()]),
    )
    test_count = len(joint.features) - len(joint.probes)  # includes the unclustered features
    is_significant = apply_benjamini_hochberg(p_values, test_count)
    if not is_significant.any():
        return None
    indices = indices[is_significant]
    return Importance(
        "permutation",
        tuple(joint.features[index] for index in indices),
        joint.values[indices],
        low=cast(FloatArray, joint.low)[indices],
        high=cast(FloatArray, joint.high)[indices],
        p_values=p_values[is_significant],
        baseline=joint.baseline,
        score=joint.score,
        higher_is_better=joint.higher_is_better,
    )
