"""A scikit-learn feature selector that keeps the statistically significant features."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from weighin.core.arrays import BoolArray
from weighin.core.method_registry import METHODS, Requirement
from weighin.core.seeding import RandomState
from weighin.core.validation import check_choice
from weighin.data.table_builder import to_table
from weighin.preparation.argument_types import (
    FeatureGroups,
    InputData,
    ModelLike,
    RowValues,
    Scoring,
)
from weighin.preparation.options import Options
from weighin.preparation.public import document_parameters
from weighin.preparation.training import plan_training
from weighin.results.types.importance import Importance
from weighin.workflows.method_selection import check_row_options
from weighin.workflows.report_builder import run_method
from weighin.workflows.selector_elimination import (
    EliminationStep,
    build_score_curve,
    iter_elimination_steps,
    select_largest_necessary_set,
)
from weighin.workflows.selector_guard import restore_valuable_features

_SELECTION_METHODS = [
    name
    for name, spec in METHODS.items()
    if spec.has_verdicts and spec.requirement == Requirement.TARGETS
]


@document_parameters
class Selector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn selector that cross-fits `estimator`, and keeps the significant features.

    Further features are kept if the significant ones score clearly worse than all features. If
    there are too few rows for a hypothesis test, every feature is kept.

    Parameters
    ----------
    method : {"permutation", "conditional"}, default "permutation"
        The method that tests the features. "conditional" uses backward elimination, so that one of
        two duplicate features is kept.

    Returns
    -------
    Selector
        After `fit`, `importance_` has the estimates and p-values, and `curve_` has the held-out
        score for each number of features.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> y = (X[:, 0] * X[:, 1] > 0).astype(int)
    >>> wi.Selector().fit(X, y).get_support().tolist()
    [True, True, False]
    """

    def __init__(
        self,
        estimator: ModelLike | None = None,
        *,
        method: str = "permutation",
        scoring: Scoring | None = None,
        greater_is_better: bool | None = None,
        cv: Any = 5,
        task: str | None = None,
        n_repeats: int | None = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.scoring = scoring
        self.greater_is_better = greater_is_better
        self.cv = cv
        self.task = task
        self.n_repeats = n_repeats
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: InputData,
        y: RowValues,
        groups: RowValues | None = None,
        time: RowValues | None = None,
    ) -> Self:
        """Select the features. `groups` and `time` determine the folds, as in `drop_column`."""
        check_choice("method", self.method, _SELECTION_METHODS)
        arguments = self.get_params(deep=False) | {"groups": groups, "time": time}
        options = Options.from_arguments(arguments, progress=False)
        check_row_options((self.method,), options)
        X, y = self._validate_training_data(X, y)
        plan = plan_training(self.estimator, X, y, options, self.cv, self.task)

        def estimate_importance(data: InputData, feature_groups: FeatureGroups) -> Importance:
            step_plan = replace(plan, options=replace(plan.options, feature_groups=feature_groups))
            context = step_plan.train_models(step_plan.create_cross_fit(data), data)
            return run_method(context, self.method)

        context = plan.train_models(plan.create_cross_fit(X), X)
        importance, features = run_method(context, self.method), context.features
        steps = [EliminationStep(importance, np.ones(len(features), bool))]
        if importance.matters is None:
            selected = steps[0]
        elif self.method == "conditional":
            steps = list(
                iter_elimination_steps(steps[0], to_table(X), features, estimate_importance)
            )
            selected = select_largest_necessary_set(steps)
        else:
            selected = EliminationStep(importance, importance.matters)
        self.importance_ = selected.importance
        support = restore_valuable_features(context, selected.support, importance.values)
        self.support_: BoolArray = support[features.column_to_feature]
        self.curve_ = build_score_curve(steps)
        return self

    def _validate_training_data(self, X: InputData, y: RowValues) -> tuple[InputData, RowValues]:
        """Run scikit-learn's checks, but keep pandas objects for their names and dtypes."""
        is_frame = isinstance(X, pd.DataFrame)
        X_array, y_array = validate_data(
            self,
            X,
            y,
            dtype=None if is_frame else "numeric",
            ensure_min_samples=2,
            ensure_all_finite="allow-nan" if get_tags(self).input_tags.allow_nan else True,
        )
        return X if is_frame else X_array, y if isinstance(y, pd.Series) else y_array

    def _get_support_mask(self) -> BoolArray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = (
            self.estimator is None or get_tags(self.estimator).input_tags.allow_nan
        )
        return tags
