import numpy as np
from study_fixtures import run_permutation_study

import weighin as wi
from benchmarks import datasets


def get_methods_paragraph(report):
    return " ".join(report.build_sections()[-1].sentences)


def make_frame():
    return datasets.make_independent_rows(np.random.default_rng(0), 400, null_count=1)


def test_methods_paragraph_omits_steps_that_were_not_applied():
    paragraph = get_methods_paragraph(wi.study(make_frame(), "y"))
    citations = ("Goh", "Breiman, 2001", "Hochberg (1995)")
    assert [citation for citation in citations if citation not in paragraph] == []
    assert [term for term in ("lasso", "Missing", "excluded", "tails") if term in paragraph] == []


def test_methods_paragraph_reports_missing_targets_and_values():
    frame = make_frame()
    frame.loc[:5, "y"] = frame.loc[9:20, "signal1"] = np.nan
    report = run_permutation_study(frame)
    target_sentence, imputation_sentence = report.settings["preparation"][:2]
    assert target_sentence.startswith("6 rows")
    assert "signal1" in imputation_sentence
    assert f"{target_sentence} {imputation_sentence}" in get_methods_paragraph(report)
    assert report.settings["rows_in_folds"] == 394
