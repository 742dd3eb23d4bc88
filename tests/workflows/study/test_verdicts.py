import numpy as np
import pandas as pd
import pytest
from study_fixtures import (
    get_features_by_verdict,
    get_note_codes,
    get_summary_sentences,
    run_permutation_study,
)
from support import add_noise, has_note, sample_normal

import weighin as wi
from benchmarks import datasets


def test_correlated_null_feature_is_shared_in_every_output_format(tmp_path):
    report = wi.study(datasets.make_linear_redundancy(np.random.default_rng(0), 0.9), "y")
    expected = {"signal0": "yes", "signal1": "yes", "signal2": "yes", "redundant": "shared"}
    assert report.verdicts == expected
    assert "shared" in next(row for row in repr(report).split("\n") if row.startswith("redundant"))
    assert "redundant is associated with the target" in " ".join(get_summary_sentences(report))
    legend_entries = report.figure().axes[0].get_legend().get_texts()
    assert any("shared" in entry.get_text() for entry in legend_entries)
    report.save(tmp_path / "report.json")
    assert wi.load(tmp_path / "report.json").verdicts == expected


def test_nonlinear_function_of_other_features_has_no_conditional_p_value():
    rng = np.random.default_rng(0)
    frame = datasets.make_nonlinear_redundancy(rng, lambda a, b, c: np.sin(2 * a * b), 1000)
    result = wi.conditional(lambda X: X.sum(axis=1), frame.drop(columns="y"), frame.y)
    assert result.matters.tolist() == [False, True, True, True]
    assert np.isnan(result.p_values[0])
    assert has_note(result, "conditional_model_misspecified", "redundant")


def test_small_design_has_the_same_verdicts_for_different_seeds():
    frame = datasets.make_box_behnken_design(np.random.default_rng(0), 4, 5)
    for seed in (0, 1):
        report = wi.study(frame, "y", random_state=seed, hidden=6)
        assert get_features_by_verdict(report, "yes", "shared") == {"signal0", "signal1", "signal2"}
        assert report.settings["tests"] == "small table"
        assert report.settings["quality"]["model"] > 0.75
        assert len(report.models) == report["garson"].by_model.shape[1] == 15
        assert "dependent_features" not in get_note_codes(report)


def test_differentially_expressed_genes_are_shared():
    frame = datasets.make_gene_expression(np.random.default_rng(0), gene_count=150)
    report = run_permutation_study(frame)
    shared_names = get_features_by_verdict(report, "shared")
    assert report.settings["tests"] == "wide table"
    assert sum(name.startswith("signal") for name in shared_names) >= 8
    assert len(shared_names) <= 12


def test_adjacent_wavelengths_form_a_significant_cluster():
    peaks = np.exp(-((np.arange(80) - np.array([[10], [40], [70]])) ** 2) / 18)
    concentrations = sample_normal(50, 3)
    spectra = pd.DataFrame(add_noise(concentrations @ peaks, 0.05)).add_prefix("nm")
    report = run_permutation_study(spectra.assign(y=add_noise(concentrations[:, 1])))
    assert report.verdicts["nm40"] == "shared"
    assert report.verdicts["nm10"] == report.verdicts["nm70"] == "no"
    assert report.clusters.features[0].startswith("nm3")


@pytest.mark.parametrize("has_groups", [False, True])
def test_conditional_tests_use_the_dependence_among_the_weighted_rows(has_groups):
    signal, noise = sample_normal(1200, 2).T
    is_weighted = np.arange(1200) % 2 == 0
    # The two columns are uncorrelated over all rows, but nearly equal in the weighted ones.
    redundant = np.where(is_weighted, signal, -signal) + 0.3 * noise
    frame = pd.DataFrame({"signal": signal, "redundant": redundant, "y": add_noise(signal)})
    groups = np.arange(1200) // 20 if has_groups else False
    report = run_permutation_study(
        frame, sample_weight=1.0 * is_weighted, groups=groups, time=False, hidden=()
    )
    assert report.verdicts == {"signal": "yes", "redundant": "shared"}
