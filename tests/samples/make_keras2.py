"""Write the Keras 2 sample models, and their predictions in Keras 2. Requires tf_keras."""

from pathlib import Path

import numpy as np
import tf_keras as keras
from tf_keras import layers

OUTPUT_DIRECTORY = Path(__file__).parent
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)

inputs = keras.Input((4,))
residual_sum = layers.Add()([inputs, layers.Dense(4, "tanh")(inputs)])
MODELS = {
    "dense": keras.Sequential(
        [
            keras.Input((4,)),
            layers.Dense(5),
            layers.BatchNormalization(),
            layers.LeakyReLU(0.1),
            layers.Dropout(0.3),
            layers.Dense(1, "sigmoid"),
        ]
    ),
    "residual": keras.Model(inputs, layers.Dense(1)(residual_sum)),
    "lstm": keras.Sequential(
        [
            keras.Input((5, 2)),
            layers.LSTM(3, recurrent_activation="hard_sigmoid", return_sequences=True),
            layers.Bidirectional(layers.GRU(2, recurrent_activation="hard_sigmoid")),
            layers.Dense(1),
        ]
    ),
}
arrays = {}
for name, model in MODELS.items():
    X = 2 * rng.normal(size=(16, *model.input_shape[1:])).astype(np.float32)
    model.compile("sgd", "mse")
    model.fit(X, rng.random(16), verbose=0)
    model.save(OUTPUT_DIRECTORY / f"keras2_{name}.h5", include_optimizer=False)
    arrays |= {f"{name}_X": X, f"{name}_y": model.predict(X, verbose=0)}
np.savez(OUTPUT_DIRECTORY / "keras2_predictions.npz", **arrays)
