"""Apply Garson's algorithm to a small Keras network with one strong input and one weak input."""

import keras
import numpy as np

import weighin as wi

keras.utils.set_random_seed(0)
X = np.random.default_rng(0).normal(size=(1000, 2))
y = 3 * X[:, 0] + 0.5 * X[:, 1]

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.03), "mse")
model.fit(X, y, epochs=30, verbose=0)

names = ["strong", "weak"]
print(wi.garson(model, feature_names=names), end="\n\n")

# Weights only approximate importance. With data, they can be compared with permutation importance.
print(wi.explain(model, X, y, methods=["garson", "olden", "permutation"], feature_names=names))
