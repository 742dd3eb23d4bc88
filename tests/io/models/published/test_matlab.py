import numpy as np
import pytest
from published_fixtures import (
    GARSON_VALUES,
    HIDDEN_BIAS,
    HIDDEN_WEIGHTS,
    OUTPUT_BIAS,
    OUTPUT_WEIGHTS,
    X,
    assert_expected_predictions,
    assert_published_importance,
    compute_expected_predictions,
)
from scipy.io import savemat
from support import raises_code

import weighin as wi


def build_cell_array(rows):
    cell_array = np.empty((len(rows), len(rows[0])), object)
    for row, column in np.ndindex(cell_array.shape):
        cell_array[row, column] = rows[row][column]
    return cell_array


EMPTY = np.empty((0, 0))
BIAS_VARIABLES = {"b1": HIDDEN_BIAS, "b2": OUTPUT_BIAS}
CELL_VARIABLES = {
    "IW": build_cell_array([[HIDDEN_WEIGHTS], [EMPTY]]),
    "LW": build_cell_array([[EMPTY, EMPTY], [OUTPUT_WEIGHTS[None], EMPTY]]),
    "b": build_cell_array([[HIDDEN_BIAS[:, None]], [OUTPUT_BIAS]]),
}


@pytest.mark.parametrize(
    "variables",
    [
        CELL_VARIABLES,
        {"IW": HIDDEN_WEIGHTS, "LW": OUTPUT_WEIGHTS[None], **BIAS_VARIABLES},
        {"IW": HIDDEN_WEIGHTS, "LW1": OUTPUT_WEIGHTS[None], **BIAS_VARIABLES},
        {"IW1_1": HIDDEN_WEIGHTS, "LW2_1": OUTPUT_WEIGHTS[:, None], **BIAS_VARIABLES},
    ],
)
def test_separate_variables_reproduce_importance_and_predictions(variables, tmp_path):
    savemat(tmp_path / "net.mat", variables)
    assert_published_importance(wi.load_model(tmp_path / "net.mat"))
    assert_expected_predictions(wi.load_model(tmp_path / "net.mat", activation="tanh"))


def test_empty_bias_cell_declares_a_layer_without_biases(tmp_path):
    biases = build_cell_array([[HIDDEN_BIAS[:, None]], [EMPTY]])
    savemat(tmp_path / "net.mat", CELL_VARIABLES | {"b": biases})
    predictions = wi.load_model(tmp_path / "net.mat", activation="tanh").predict(X)
    np.testing.assert_allclose(predictions[:, 0], compute_expected_predictions() - OUTPUT_BIAS)


def test_feedback_connection_is_rejected(tmp_path):
    variables = {"IW": HIDDEN_WEIGHTS, "LW2_1": OUTPUT_WEIGHTS[None], "LW2_2": np.ones((1, 1))}
    savemat(tmp_path / "net.mat", variables)
    with raises_code("unsupported_architecture"):
        wi.load_model(tmp_path / "net.mat")


@pytest.mark.parametrize("activation_count", [1, 3])
def test_activation_count_must_equal_layer_count(activation_count, tmp_path):
    layers = build_cell_array([[{"transferFcn": "tansig"}]] * activation_count)
    savemat(tmp_path / "net.mat", {"net": CELL_VARIABLES | {"layers": layers}})
    with raises_code("layer_count_mismatch", activation_count):
        wi.load_model(tmp_path / "net.mat")


def test_saved_network_applies_its_processing_functions(tmp_path):
    minima, maxima = np.array([3, 0, 10.0]), np.array([10, 2, 120.0])
    removal_settings = {"xrows": 4, "keep": [1, 3, 4], "no_change": 0}
    input_settings = {"xmin": minima, "xmax": maxima, "ymin": -1, "ymax": 1, "no_change": 0}
    output_settings = {"xoffset": 20.0, "gain": 0.025, "ymin": -1}
    inputs = {
        "processFcns": build_cell_array([["removeconstantrows", "mapminmax"]]),
        "processSettings": build_cell_array([[removal_settings, input_settings]]),
    }
    outputs = {
        "processFcns": build_cell_array([["mapminmax"]]),
        "processSettings": build_cell_array([[output_settings]]),
    }
    net = CELL_VARIABLES | {
        "layers": build_cell_array([[{"transferFcn": "tansig"}], [{"transferFcn": "purelin"}]]),
        "inputs": build_cell_array([[inputs]]),
        "outputs": build_cell_array([[EMPTY, outputs]]),
    }
    savemat(tmp_path / "net.mat", {"net": net})
    model = wi.load_model(tmp_path / "net.mat")

    raw_X = np.insert(minima + (X + 1) * (maxima - minima) / 2, 1, 5, axis=1)
    predictions = model.predict(raw_X)
    np.testing.assert_allclose(predictions[:, 0], (compute_expected_predictions() + 1) / 0.025 + 20)
    np.testing.assert_allclose(wi.garson(model).values, np.insert(GARSON_VALUES, 1, 0), atol=1e-6)
    assert wi.permutation(model, raw_X, predictions).baseline == pytest.approx(0, abs=1e-12)


GENERATED_VARIABLES = {"IW1_1": HIDDEN_WEIGHTS, "LW2_1": OUTPUT_WEIGHTS[None], **BIAS_VARIABLES}
OFFSETS, GAINS = np.array([10.0, 0, -3]), np.array([0.2, 0.1, 2])
MAPMINMAX_SETTINGS = {"xoffset": OFFSETS[:, None], "gain": GAINS[:, None], "ymin": -1}
MAPMINMAX_X = (X + 1) / GAINS + OFFSETS
STEPS_AND_INPUTS = {
    "mapminmax": ([MAPMINMAX_SETTINGS], MAPMINMAX_X),
    "mapstd": ([{"xoffset": OFFSETS, "gain": GAINS, "ymean": 0}], X / GAINS + OFFSETS),
    "removal first": ([{"keep": [1, 3, 4]}, MAPMINMAX_SETTINGS], np.insert(MAPMINMAX_X, 1, 7, 1)),
    "removal last": (
        [{"xoffset": [10, 7, 0, -3], "gain": [0.2, 1, 0.1, 2], "ymin": -1}, {"keep": [1, 3, 4]}],
        np.insert(MAPMINMAX_X, 1, 7, 1),
    ),
    "constant input": (
        [{"xmin": [10, 0.5, 0], "xmax": [20, 0.5, 2], "ymin": -1, "ymax": 1}],
        X * [5, 1, 1] + [15, 0, 1],
    ),
}


@pytest.mark.parametrize("has_flat_names", [False, True])
@pytest.mark.parametrize("name", STEPS_AND_INPUTS)
def test_generated_function_variables_scale_inputs_and_output(name, has_flat_names, tmp_path):
    input_steps, raw_X = STEPS_AND_INPUTS[name]
    steps = {f"x1_step{number}": settings for number, settings in enumerate(input_steps, 1)}
    steps["y1_step1"] = {"xoffset": 100.0, "gain": 0.04, "ymin": -1}
    if has_flat_names:
        steps = {f"{step}_{key}": value for step in steps for key, value in steps[step].items()}
    savemat(tmp_path / "net.mat", GENERATED_VARIABLES | steps)
    predictions = wi.load_model(tmp_path / "net.mat", activation="tanh").predict(raw_X)
    np.testing.assert_allclose(predictions[:, 0], (compute_expected_predictions() + 1) / 0.04 + 100)


def test_unknown_generated_step_is_rejected(tmp_path):
    savemat(tmp_path / "net.mat", GENERATED_VARIABLES | {"x1_step2": {"transform": np.eye(3)}})
    with raises_code("unsupported_matlab_processing", "x1_step2"):
        wi.load_model(tmp_path / "net.mat")
