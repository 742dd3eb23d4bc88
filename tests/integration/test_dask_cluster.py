"""Dask input on a cluster of local processes, on the loopback interface."""

import os
from contextlib import contextmanager

import joblib
import numpy as np
import pandas as pd
import pytest
from model_builders import export_to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import (
    add_noise,
    assert_same_importance,
    import_framework,
    make_linear_network,
    make_random_network,
    raises_code,
    sample_normal,
)

import weighin as wi

distributed = import_framework("distributed")
da = import_framework("dask.array")
dd = import_framework("dask.dataframe")

WORKER_MEMORY_BYTES = 10**9
ROW_COUNT = 40_000
MODEL = make_linear_network(2, -1, 0)
X_UNSORTED = sample_normal(ROW_COUNT, 3)
X = X_UNSORTED[X_UNSORTED[:, 0].argsort()]  # so that no partition is a random sample
Y = add_noise(MODEL.predict(X))[:, 0]


@contextmanager
def open_local_client(worker_count, thread_count, memory_limit):
    with (
        distributed.LocalCluster(
            n_workers=worker_count,
            threads_per_worker=thread_count,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with open_local_client(2, 1, WORKER_MEMORY_BYTES) as client:
        yield client


def assert_within_interval(result, expected):
    assert result.features == expected.features
    assert ((expected.low <= result.values) & (result.values <= expected.high)).all()
    np.testing.assert_allclose(result.standard_errors, expected.standard_errors, rtol=0.25)
    assert result.baseline == pytest.approx(expected.baseline, rel=1e-3)
    assert result.rows == expected.rows


def create_site_encoder():
    return make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")


def test_sorted_array_matches_in_memory_result(client):
    result = wi.permutation(MODEL, da.from_array(X, (5000, 2)), da.from_array(Y, 7000))
    assert_within_interval(result, wi.permutation(MODEL, X, Y))
    assert result == wi.permutation(MODEL, da.from_array(X, (5000, 2)), Y)


def test_frame_partitioned_by_category_with_pipeline_weights_and_groups(client):
    frame = pd.DataFrame({"x": X[:, 1], "site": np.repeat(list("abcd"), ROW_COUNT // 4)})
    labels = pd.Series(np.array(["lo", "mid", "hi"])[np.digitize(Y, [-2, 2])], name="y")
    model = make_pipeline(create_site_encoder(), LogisticRegression()).fit(frame, labels)
    weights = 1 + np.arange(ROW_COUNT) % 3
    groups = np.random.default_rng(0).integers(300, size=ROW_COUNT)
    dask_frame = dd.from_pandas(frame.assign(y=labels, w=weights, g=groups), npartitions=4)
    assert_within_interval(
        wi.permutation(model, dask_frame, "y", sample_weight="w", groups="g"),
        wi.permutation(model, frame, labels, sample_weight=weights, groups=groups),
    )
    assert_within_interval(
        wi.permutation(model, dask_frame[["x", "site"]], dask_frame.y, scoring="accuracy"),
        wi.permutation(model, frame, labels, scoring="accuracy"),
    )


def test_other_methods_accumulate_over_partitions(client):
    network = make_random_network((3, 8, 1), "tanh")
    y = add_noise(network.predict(X))[:, 0]
    dask_X, dask_y = da.from_array(X, (5000, 3)), da.from_array(y, 5000)
    for method in (wi.sensitivity, wi.integrated_gradients, wi.garson):
        assert_same_importance(method(network, dask_X), method(network, X), 0.02)
    for method in (wi.conditional, wi.sage):
        result, expected = method(network, dask_X, dask_y), method(network, X, y)
        assert_same_importance(result, expected, 0.06)
        assert result.baseline == pytest.approx(expected.baseline)
        assert result.rows == ROW_COUNT
    curve = wi.effects(network, dask_X, kind="partial_dependence")["x1"]
    means = [network.predict(X * [1, 0, 1] + [0, value, 0]).mean() for value in curve.grid]
    np.testing.assert_allclose(curve.values[:, 0], means, atol=1e-9)
    assert list(wi.explain(network, dask_X, dask_y)) == list(wi.explain(network, X, y))


def test_drop_column_rejects_dask_input():
    with raises_code("unsupported_dask_input"):
        wi.drop_column(None, da.from_array(X, (5000, 3)), Y)


def test_category_and_class_absent_from_sample(client):
    row_indices = np.arange(400_000)
    is_rare = row_indices == 7
    frame = pd.DataFrame({"site": np.where(is_rare, "rare", "usual"), "x": row_indices % 2})
    network = wi.Network.from_weights([[20, 0, 0]], [[-10]], output_activation="sigmoid")
    dask_frame = dd.from_pandas(frame.assign(y=is_rare), npartitions=4)
    result = wi.permutation(network, dask_frame, "y", preprocess=create_site_encoder().fit(frame))
    assert result.values == pytest.approx([20 / 400_000, 0], rel=0.01)


def test_non_additive_metric_on_columns_of_parquet_directory(client, tmp_path):
    labels = np.isin(np.arange(ROW_COUNT), Y.argsort()[-15:])
    frame = pd.DataFrame(X).add_prefix("x").assign(y=labels)
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path)
    dask_frame = dd.read_parquet(tmp_path)
    options = {"scoring": "roc_auc", "output_kind": "logits"}
    result = wi.permutation(MODEL, dask_frame[["x0", "x1", "x2"]], dask_frame["y"], **options)
    expected = wi.permutation(MODEL, X, labels, **options)
    assert result.baseline == pytest.approx(expected.baseline, rel=1e-12)
    assert_same_importance(result, expected, 0.2)


@pytest.mark.parametrize(
    "scoring", ["neg_median_absolute_error", lambda y, predictions: abs(y - predictions)]
)
def test_scorer_and_scoring_function_are_sent_to_workers(client, scoring):
    options = {"scoring": scoring, "n_repeats": 1}
    result = wi.permutation(MODEL, da.from_array(X[::4], (5000, 3)), Y[::4], **options)
    expected = wi.permutation(MODEL, X[::4], Y[::4], **options)
    assert result.baseline == pytest.approx(expected.baseline)
    assert_same_importance(result, expected, 0.05)


@pytest.mark.parametrize("model_type", ["torch", "onnx", "keras", "ensemble"])
def test_black_box_runs_on_workers_without_being_modified(model_type):
    torch, keras = import_framework("torch"), import_framework("keras")
    batch_norm = torch.nn.BatchNorm1d(3)
    model = torch.nn.Sequential(batch_norm, torch.nn.Softsign(), torch.nn.Linear(3, 1))
    if model_type == "onnx":
        model = export_to_onnx(model, 3)
    elif model_type == "keras":
        model = keras.Sequential([keras.Input((3,)), keras.layers.UnitNormalization()])
        model.add(keras.layers.Dense(1))
    elif model_type == "ensemble":
        model = [MODEL, make_linear_network(1, 2, 1)]
    with open_local_client(1, 2, None):  # importing a framework takes most of a gigabyte
        result = wi.permutation(model, da.from_array(X, (10_000, 3)), Y)
    assert_within_interval(result, wi.permutation(model, X, Y))
    assert batch_norm.num_batches_tracked == 0


def test_data_larger_than_cluster_memory(client):
    rng = da.random.default_rng(0)
    dask_X = rng.standard_normal((5_400_000, 100), dtype=np.float32, chunks=(54_000, 100))
    assert dask_X.nbytes > 2 * WORKER_MEMORY_BYTES
    coefficients = np.zeros(100, np.float32)
    coefficients[:2] = 1, 2
    model = wi.Network.from_weights([coefficients])
    result = wi.permutation(model, dask_X, dask_X[:, 0] + 2 * dask_X[:, 1], n_repeats=1)
    np.testing.assert_allclose(result.values, 2 * coefficients**2, rtol=0.01)
    assert result.rows == 5_400_000


def test_worker_crash_does_not_change_result(client, tmp_path):
    client_pid, marker_path = os.getpid(), str(tmp_path / "crashed")

    def predict_or_crash_once(X):
        if os.getpid() != client_pid and len(X) > 1000 and not os.access(marker_path, os.F_OK):
            os.close(os.open(marker_path, os.O_CREAT))
            os._exit(1)
        return X @ [2, -1, 0]

    dask_X, dask_y = da.from_array(X, (5000, 3)), da.from_array(Y, 5000)
    interrupted_result = wi.permutation(predict_or_crash_once, dask_X, dask_y)
    assert (tmp_path / "crashed").exists()
    assert interrupted_result == wi.permutation(predict_or_crash_once, dask_X, dask_y)


def test_command_reads_parquet_directory_on_cluster(client, tmp_path, run_command):
    frame = pd.DataFrame(X).add_prefix("x").assign(y=Y)
    dd.from_pandas(frame, npartitions=5).to_parquet(tmp_path / "rows")
    np.savez(tmp_path / "model.npz", MODEL.layers[0].weights)
    arguments = [tmp_path / "rows", "--target", "y", "--model", tmp_path / "model.npz"]
    arguments += ["--scheduler", client.scheduler.address]
    arguments += ["--out", tmp_path / "out.json", "--out", tmp_path / "out.html"]
    status, _, error_output = run_command(*arguments)
    assert status == 0, error_output
    result = wi.load(tmp_path / "out.json")["permutation"]
    assert_within_interval(result, wi.permutation(MODEL, X, Y))


def test_training_is_distributed_through_joblib(client):
    frame, y = pd.DataFrame(X[::100]).add_prefix("x"), Y[::100]

    def run_training_methods():
        return wi.study(frame.assign(y=y), "y"), wi.drop_column(LinearRegression(), frame, y)

    expected = run_training_methods()
    with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as task_stream:
        actual = run_training_methods()
    assert actual == expected
    assert len(task_stream.data) >= 5
