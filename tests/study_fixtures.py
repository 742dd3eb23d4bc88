"""Datasets and helpers for the tests of `study`."""

import pandas as pd
from support import add_noise, sample_normal

import weighin as wi


def make_quadratic_frame():
    """Return 300 rows in which `y` is linear in `a`, quadratic in `b`, and independent of `c`."""
    frame = pd.DataFrame(sample_normal(300, 3), columns=["a", "b", "c"])
    return frame.assign(y=add_noise((2 * frame.a + frame.b**2).to_numpy()))


def run_permutation_study(data, target="y", **options):
    return wi.study(data, target, methods="permutation", **options)


def get_significant_features(report):
    result = report["permutation"]
    return {name for name, flag in zip(result.features, result.matters, strict=True) if flag}


def get_features_by_verdict(report, *verdicts):
    return {name for name, verdict in report.verdicts.items() if verdict in verdicts}


def get_note_codes(result):
    return {note.code for note in result.notes}


def get_summary_sentences(report):
    return report.build_sections()[0].sentences


def get_training_median(model, column_index):
    return model.encoder.column_encoders[column_index].transforms[0].median
