import numpy as np
import pandas as pd
import pytest
from published_fixtures import (
    GARSON_VALUES,
    HIDDEN_BIAS,
    HIDDEN_WEIGHTS,
    OUTPUT_WEIGHTS,
    X,
    assert_expected_predictions,
    assert_published_importance,
    compute_expected_predictions,
    load_from_text,
)
from sklearn.neural_network import MLPRegressor
from support import add_noise, has_note, raises_code

import weighin as wi

INPUT_NAMES = ["pH", "Dose (g/L)", "Time"]
NEURON_INDEX = pd.Index(["H1", "H2", "H3", "H4"], name="Neuron")
TABLE = pd.DataFrame(HIDDEN_WEIGHTS, NEURON_INDEX, INPUT_NAMES).assign(Output=OUTPUT_WEIGHTS)
TABLE_WITH_BIAS = TABLE.assign(Bias=HIDDEN_BIAS)[[*INPUT_NAMES, "Bias", "Output"]]

LAYOUTS_WITHOUT_BIAS = {
    "rows": TABLE.to_csv(),
    "columns": TABLE.T.to_csv(),
    "numbered columns": TABLE.set_axis([1, 2, 3, 4]).T.to_csv(),
    "no neuron labels": TABLE.to_csv(index=False),
    "decimal commas": TABLE.to_csv(sep=";", decimal=","),
    "typeset": "Table 4. Weights\n\n" + TABLE.to_csv(sep="\t").replace("-", "−"),
}
LAYOUTS_WITH_BIAS = {
    "output bias in a row": TABLE_WITH_BIAS.to_csv() + "Bias,,,,,0.7\n",
    "output bias in a column": TABLE_WITH_BIAS.assign(b2=[0.7, None, None, None]).to_csv(),
    "transposed": TABLE_WITH_BIAS.T.assign(Bias=[None] * 4 + [0.7]).to_csv(),
    "two header rows": ",W1,,,,W2\nNeuron,pH,Dose (g/L),Time,Bias,Removal\n"
    + TABLE_WITH_BIAS.set_axis([1, 2, 3, 4]).to_csv(header=False)
    + ",,,,Bias,0.7\n",
}
LAYOUTS = LAYOUTS_WITHOUT_BIAS | LAYOUTS_WITH_BIAS


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_reproduces_published_importance(name, tmp_path):
    model = load_from_text(tmp_path, LAYOUTS[name])
    assert_published_importance(model)
    assert wi.garson(model).features == tuple(INPUT_NAMES)


@pytest.mark.parametrize("name", LAYOUTS_WITH_BIAS)
def test_layouts_with_biases_reproduce_predictions(name, tmp_path):
    assert_expected_predictions(load_from_text(tmp_path, LAYOUTS[name], activation="tansig"))


@pytest.mark.parametrize("names", ["A B C", "a b c", "B1 B2 B3", "B4 B8 B11", "A1 B1 C1", "t x y"])
def test_inputs_named_like_bias_or_output_remain_inputs(names, tmp_path):
    new_names = dict(zip(INPUT_NAMES, names.split(), strict=True))
    for table in (TABLE, TABLE_WITH_BIAS, TABLE_WITH_BIAS.rename(columns={"Bias": "bh"})):
        renamed = table.rename(columns=new_names)
        for text in (renamed.to_csv(), renamed.T.to_csv()):
            model = load_from_text(tmp_path, text)
            assert_published_importance(model)
            assert wi.garson(model).features == tuple(names.split())


@pytest.mark.parametrize("label", ["b", "θ"])
def test_single_letter_is_bias_only_with_output_bias(label, tmp_path):
    for input_name in ("pH", "Time"):
        new_names = {input_name: label}
        with raises_code("ambiguous_bias_label", repr(label)):
            load_from_text(tmp_path, TABLE.rename(columns=new_names).to_csv())
        text = TABLE_WITH_BIAS.rename(columns=new_names).to_csv()
        assert_published_importance(load_from_text(tmp_path, text))
    text = TABLE_WITH_BIAS.rename(columns={"Bias": label}).to_csv() + f"{label},,,,,0.7\n"
    assert_expected_predictions(load_from_text(tmp_path, text, activation="tansig"))


def test_unlabeled_table_requires_neurons_and_target(tmp_path):
    text = TABLE.to_csv(index=False, header=False)
    with raises_code("ambiguous_neuron_axis", "neurons='rows'"):
        load_from_text(tmp_path, text)
    with raises_code("no_output_weights", "target="):
        load_from_text(tmp_path, text, neurons="rows")
    assert_published_importance(load_from_text(tmp_path, text, neurons="rows", target="-1"))


def test_target_selects_output_by_label(tmp_path):
    text = TABLE.rename(columns={"Output": "Yield"}).to_csv()
    assert_published_importance(load_from_text(tmp_path, text, target="Yield"))


def test_non_numeric_weight_is_reported_with_its_row(tmp_path):
    with raises_code("non_numeric_weight", "Row 3", "'x0.2'"):
        load_from_text(tmp_path, TABLE.to_csv().replace("-0.22921", "x0.2"))


def test_network_column_separates_networks_with_neurons_as_rows(tmp_path):
    text = pd.concat({1: TABLE, 2: TABLE}, names=["Network", "Neuron"]).to_csv()
    first_model, second_model = load_from_text(tmp_path, text)
    assert_published_importance(first_model)
    assert_published_importance(second_model)
    with raises_code("unsupported_option", "neurons='columns'"):
        load_from_text(tmp_path, text, neurons="columns")


def test_only_weight_methods_run_without_activation(tmp_path):
    model, y = load_from_text(tmp_path, TABLE.to_csv()), compute_expected_predictions()
    assert list(wi.explain(model, X, y)) == ["garson", "gedeon", "olden"]
    with raises_code("model_cannot_predict", "activation="):
        wi.permutation(model, X, y)
    with raises_code("model_cannot_predict", "activation="):
        wi.sobol(model, X)


def test_table_without_biases_supports_only_the_weight_methods(tmp_path):
    model = load_from_text(tmp_path, TABLE.to_csv(), activation="tanh")
    assert_published_importance(model)
    with raises_code("model_cannot_predict", "biases"):
        model.predict(np.zeros((1, 3)))


def test_unscaled_data_does_not_rescale_weights_trained_on_scaled_inputs(tmp_path):
    unscaled_X = X * [1, 0.2, 40] + [7, 1, 60]
    result = wi.garson(load_from_text(tmp_path, TABLE.to_csv()), unscaled_X)
    np.testing.assert_allclose(result.values, GARSON_VALUES, atol=1e-6)
    scale_warning = result.notes[-1]
    assert scale_warning.kind == "warning"
    y = add_noise(X @ [3, 1, 0.2])
    estimator = MLPRegressor(
        hidden_layer_sizes=[6], solver="lbfgs", max_iter=5000, alpha=1, random_state=0
    ).fit(X, y)
    np.testing.assert_array_equal(
        wi.explain(estimator, unscaled_X, y)["garson"].values, wi.garson(estimator).values
    )
    assert not has_note(wi.garson(estimator, X), scale_warning.code)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_input_names_are_decoded_like_a_table(encoding, tmp_path):
    text = "Neuron,Température,µg,Output\nH1,1.5,2,3\nH2,4,5,6\n"
    (tmp_path / "weights.csv").write_text(text, encoding)
    assert wi.garson(wi.load_model(tmp_path / "weights.csv")).features == ("Température", "µg")
