import numpy as np
import pandas as pd
import pytest
from published_fixtures import (
    HIDDEN_BIAS,
    HIDDEN_WEIGHTS,
    OUTPUT_BIAS,
    OUTPUT_WEIGHTS,
    X,
    assert_expected_predictions,
    assert_published_importance,
    compute_expected_predictions,
    load_from_text,
)
from scipy.special import expit
from support import get_shared_path, raises_code

import weighin as wi


def build_coefficients():
    coefficients = {}
    for neuron, (bias, weights) in enumerate(zip(HIDDEN_BIAS, HIDDEN_WEIGHTS, strict=True), 1):
        coefficients[f"b->h{neuron}"] = bias
        coefficients |= {f"i{number}->h{neuron}": value for number, value in enumerate(weights, 1)}
    coefficients["b->o"] = OUTPUT_BIAS
    coefficients |= {f"h{neuron}->o": value for neuron, value in enumerate(OUTPUT_WEIGHTS, 1)}
    return pd.Series(coefficients)


def format_console_output(coefficients):
    chunks = (coefficients.iloc[start : start + 8] for start in range(0, len(coefficients), 8))
    return "".join(f"{' '.join(chunk.index)}\n {'  '.join(map(str, chunk))}\n" for chunk in chunks)


COEFFICIENTS = build_coefficients()
LAYOUTS = {
    "column": COEFFICIENTS.to_csv(),
    "row": COEFFICIENTS.to_frame().T.to_csv(),
    "numbered column": COEFFICIENTS.reset_index().to_csv(),
    "console": format_console_output(COEFFICIENTS),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_reproduces_importance_and_predictions(name, tmp_path):
    model = load_from_text(tmp_path, LAYOUTS[name], output_activation="identity")
    assert_published_importance(model)
    assert_expected_predictions(model, expit)


def test_missing_weight_is_reported_by_label(tmp_path):
    with raises_code("missing_weight", "i2->h3"):
        load_from_text(tmp_path, COEFFICIENTS.drop("i2->h3").to_csv())


def test_weight_table_options_are_rejected(tmp_path):
    with raises_code("unsupported_option", "neurons"):
        load_from_text(tmp_path, LAYOUTS["column"], neurons="rows")


def test_public_nnet_file_matches_neuralnettools():
    model = wi.load_model(get_shared_path("cases/files/weights_nnet.csv"))
    assert wi.garson(model).values.round(3).tolist() == [0.314, 0.443, 0.243]
    assert wi.olden(model).values.round(1).tolist() == [-7.3, -10.2, 5.6]


@pytest.mark.parametrize(
    ("options", "output_function"),
    [
        ("", expit),
        (" entropy fitting  decay=0.1", expit),
        (" linear output units ", np.positive),
        (" softmax modelling ", np.ones_like),
    ],
)
def test_summary_declares_the_output_units(options, output_function, tmp_path):
    header = f"a 3-4-1 network with 21 weights\noptions were -{options}\n"
    predictions = load_from_text(tmp_path, header + LAYOUTS["console"]).predict(X)
    expected = output_function(compute_expected_predictions(expit))
    np.testing.assert_allclose(predictions[:, 0], expected)


def test_coefficients_require_output_activation_to_predict(tmp_path):
    model = load_from_text(tmp_path, LAYOUTS["column"])
    assert_published_importance(model)
    with raises_code("model_cannot_predict", "output_activation"):
        model.predict(X)
