"""Compute permutation importance on Titanic, with a Keras network and a random probe.

python examples/titanic_keras.py titanic.csv    (Kaggle's train.csv)
"""

import sys

import keras
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import weighin as wi

table = pd.read_csv(sys.argv[1]).fillna({"Embarked": "S"})
X = wi.add_probes(table[["Pclass", "Sex", "Fare", "Embarked"]])
X_train, X_test, y_train, y_test = train_test_split(
    X, table["Survived"], test_size=0.2, random_state=42
)

encoder = make_column_transformer(
    (OneHotEncoder(), ["Sex", "Embarked"]), remainder=StandardScaler()
)
inputs = encoder.fit_transform(X_train)
keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input(inputs.shape[1:]),
        keras.layers.Dense(16, "relu"),
        keras.layers.Dense(1, "sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy")
model.fit(inputs, y_train.to_numpy(), epochs=60, verbose=0)

# With the encoder as `preprocess`, the importance refers to the raw columns.
options = {"preprocess": encoder, "probes": ["random"]}
print(wi.permutation(model, X_test, y_test, scoring="accuracy", **options), end="\n\n")

# Fare is associated with survival. If its importance is low because it is redundant with Pclass,
# then Fare should be important alone, and unimportant once Pclass is included.
print("Increase in log loss after retraining without Fare, given these other features:")
for other_features in ([], ["Pclass"], ["Pclass", "Sex"]):
    fare = (
        wi.drop_column(None, table[["Fare", *other_features]], table["Survived"])
        .to_frame()
        .loc["Fare"]
    )
    label = ", ".join(other_features) or "none"
    print(f"  {label:12} {fare.value:.3f} ({fare.low:.3f} to {fare.high:.3f})")

# The redundancy is mutual: conditioning on Fare reduces the importance of Pclass.
report = wi.explain(model, X_test, y_test, methods=["permutation", "conditional"], **options)
marginal, conditional = report.to_frame().loc["Pclass", ["permutation", "conditional"]]
print(
    f"Pclass scores {marginal:.3f} when permuted, but {conditional:.3f} given the other features."
)

grouped = wi.permutation(
    model, X_test, y_test, feature_groups={"wealth": ["Pclass", "Fare"]}, **options
)
print(f"Permuted jointly, Pclass and Fare score {grouped.to_frame().value['wealth']:.3f}.")
