"""Writes the skl2onnx samples, with the data, weights and predictions of the exported models.

Needs the dependency group `skl2onnx-samples`, in a separate environment: skl2onnx 1.20 does not
import on the scikit-learn release that weighin requires.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

OUTPUT_DIRECTORY = Path(__file__).parent
ROW_COUNT = 300
MLP_OPTIONS = {"max_iter": 40, "learning_rate_init": 0.02, "random_state": 0}


def save_sample(name, model, X, y):
    """Fits `model`, and writes its ONNX export and an .npz file of reference arrays."""
    model.fit(X, y)
    exported = to_onnx(model, X[:1], name=name)
    (OUTPUT_DIRECTORY / f"skl2onnx_{name}.onnx").write_bytes(exported.SerializeToString())
    predict = getattr(model, "predict_proba", model.predict)
    arrays = {"y": y, "predictions": predict(X)}
    if isinstance(X, pd.DataFrame):
        arrays["X"] = X.to_records(index=False, column_dtypes={"colour": "U5"})
    else:
        arrays["X"] = X
    mlp = model[-1] if hasattr(model, "steps") else model
    for index, (weights, biases) in enumerate(zip(mlp.coefs_, mlp.intercepts_, strict=True)):
        arrays |= {f"weights_{index}": weights, f"biases_{index}": biases}
    np.savez_compressed(OUTPUT_DIRECTORY / f"skl2onnx_{name}.npz", **arrays)


rng = np.random.default_rng(0)

X = rng.normal(size=(ROW_COUNT, 4)).astype(np.float32)
y = (X @ [2, -1, 0.5, 0] + rng.normal(scale=0.3, size=ROW_COUNT)).astype(np.float32)
for activation in ("relu", "tanh"):
    regressor = MLPRegressor(hidden_layer_sizes=(7, 5), activation=activation, **MLP_OPTIONS)
    save_sample(activation, regressor, X, y)

X = (rng.normal(size=(ROW_COUNT, 3)) * [1, 10, 100]).astype(np.float32)
frame = pd.DataFrame(X, columns=["a", "a_b", "c"])
frame["colour"] = rng.choice(["red", "green", "blue"], ROW_COUNT)
frame.loc[77, "colour"] = "rare"
y = (frame.a + frame.c / 50 + 2 * (frame.colour == "red")).to_numpy()
y = y + rng.normal(scale=0.3, size=ROW_COUNT)
for class_count in (2, 3):
    labels = np.array(["x", "y", "z"])[np.digitize(y, [0, 2][: class_count - 1])]
    classifier = MLPClassifier(hidden_layer_sizes=(8,), **MLP_OPTIONS)
    save_sample(f"{class_count}_classes", make_pipeline(StandardScaler(), classifier), X, labels)

numeric_steps = make_pipeline(SimpleImputer(), StandardScaler())
encoder = ColumnTransformer(
    [("cat", OneHotEncoder(), ["colour"]), ("num", numeric_steps, ["c", "a", "a_b"])]
)
regressor = MLPRegressor(hidden_layer_sizes=(8,), **MLP_OPTIONS)
save_sample("columns", make_pipeline(encoder, regressor), frame, y)
