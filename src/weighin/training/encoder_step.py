"""`Encoder` as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from weighin.core.arrays import FloatArray
from weighin.training.encoder import Encoder


class EncoderStep(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        self.encoder_ = Encoder.fit(X)
        self.feature_names_in_ = np.array(X.columns, object)
        return self

    def transform(self, X: Any) -> FloatArray:
        return self.encoder_.transform(X)
