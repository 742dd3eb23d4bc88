from dataclasses import replace

import numpy as np
from result_fixtures import make_importance_with_nan, make_segmented_problem, parse_table_rows
from support import add_noise, has_note, make_linear_network, raises_code, sample_normal

import weighin as wi
from weighin.core.notes import Note, create_warning


def compute_permutation(coefficients, seed=0, **options):
    X = sample_normal(500, 2, seed)
    model = make_linear_network(*coefficients)
    return wi.permutation(model, X, add_noise(X.sum(axis=1), 1), **options)


def test_paired_comparison_detects_difference_despite_overlapping_intervals():
    first, second = compute_permutation([1, 1]), compute_permutation([0.95, 1])
    difference = wi.compare(first, second)
    assert difference.low[0] < 0.1 < difference.high[0]
    assert difference.matters[0]
    assert first.low[0] < second.values[0]
    assert not wi.compare(first, first).matters.any()


def test_variances_of_independent_results_add():
    first, second = compute_permutation([1, 1]), compute_permutation([1, 1], seed=1)
    expected = np.hypot(first.standard_errors, second.standard_errors)
    np.testing.assert_allclose(wi.compare(first, second).standard_errors, expected, rtol=0.25)


def test_compare_excludes_unmatched_features():
    first = compute_permutation([1, 1])
    difference = wi.compare(first, compute_permutation([1, 1], feature_names=["x0", "other"]))
    assert difference.features == ("x0",)
    assert has_note(difference, "unmatched_features", "x1", "other")


def test_compare_keeps_warnings_of_both_results():
    accurate, inaccurate = compute_permutation([1, 1]), compute_permutation([-1, 1])
    (warning,) = wi.compare(accurate, inaccurate, names=("old", "new")).notes[:1]
    assert (warning.code, warning.kind) == ("below_constant_baseline", "warning")
    assert warning.startswith("new: ")
    assert has_note(inaccurate.compare("x0", "x1"), "below_constant_baseline")

    report = wi.Report((accurate,), (create_warning("Leak.", code="leak"), Note("Other.")))
    assert wi.compare(report, report).notes == ("first and second: Leak.",)


def test_compare_rejects_probability_against_raw_output():
    result = wi.sobol(make_linear_network(1, 1), sample_normal(500, 2))
    raw, probability = replace(result, scale="raw output"), replace(result, scale="probability")
    assert "(probability scale)" in " ".join(repr(wi.compare(probability, probability)).split())
    with raises_code("incompatible_results", "probability"):
        wi.compare(raw, probability)
    for scale in (None, "prediction"):
        assert not wi.compare(raw, replace(result, scale=scale)).values.any()


def test_compare_rejects_invalid_arguments():
    result, model = compute_permutation([1, 1]), make_linear_network(1, 1)
    with raises_code("incompatible_results", "Sobol"):
        wi.compare(result, wi.sobol(model, sample_normal(500, 2)))
    with raises_code("no_common_features"):
        wi.compare(result, compute_permutation([1, 1], feature_names=["a", "b"]))
    with raises_code("intervals_required", "olden"):
        wi.compare(result, wi.olden(model))
    with raises_code("invalid_result_type", "list"):
        wi.compare(result, [])
    with raises_code("invalid_pair"):
        result.compare("x0", 0)
    with raises_code("unknown_feature", "other"):
        result.compare("x0", "other")


def test_feature_difference_is_significant_only_for_unequal_coefficients():
    X = sample_normal(600, 3)
    tied, distinct = (
        wi.permutation(make_linear_network(*coefficients), X, add_noise(X @ coefficients))
        for coefficients in ([1, 1, 0.2], [2, 1, 0.2])
    )
    difference = distinct.compare("x1", "x0")
    assert difference.low < -6 < difference.high
    assert difference.p_value < 1e-6
    assert tied.compare("x0", "x1").p_value > 0.05


def test_difference_of_nan_values_is_not_significant():
    difference = wi.compare(make_importance_with_nan(), make_importance_with_nan())
    assert not difference.matters.any()
    assert parse_table_rows(repr(difference))["undefined"] == ["n/a", "n/a", "n/a", "no"]


def test_command_compares_segments_features_and_saved_results(run_command, tmp_path):
    _, X, y = make_segmented_problem(400)
    X.assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    arguments = tmp_path / "table.csv", "--target", "y"
    first_path, second_path = tmp_path / "p.json", tmp_path / "q.json"

    _, stdout, _ = run_command(*arguments, "--by", "site", "--compare", 1, 0, "--out", first_path)
    assert "More important in 1 than in 0: a" in stdout
    _, stdout, _ = run_command(
        *arguments, "--drop", "site", "--compare", "b", "a", "--out", second_path
    )
    assert "a is more important than b" in stdout
    _, stdout, _ = run_command("--compare", first_path, second_path)
    assert "More important in p than in q" in stdout
