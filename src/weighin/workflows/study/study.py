"""Train models on a table by cross-fitting, and explain each on its held-out rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from weighin.core.partial_results import attach_partial_result
from weighin.core.process_settings import limit_blas_threads
from weighin.core.seeding import RandomState
from weighin.core.validation import check_integer
from weighin.data.probes import add_probes
from weighin.io.tables.missing_values import MissingValues, declare_missing_values
from weighin.io.tables.raw_table import RawTable
from weighin.io.tables.reading import read_table
from weighin.preparation.argument_types import (
    ColumnSelection,
    FeatureGroups,
    InputData,
    ModelLike,
    RowValues,
    Scoring,
)
from weighin.preparation.metered_calls import transform_result
from weighin.preparation.options import Options
from weighin.preparation.public import public_api
from weighin.results.types.importance import Importance
from weighin.results.types.report import Report
from weighin.workflows.method_selection import parse_method_names
from weighin.workflows.report_builder import build_report
from weighin.workflows.row_indices import map_row_index, restore_row_indices
from weighin.workflows.study.dataset import StudyDataset, build_dataset
from weighin.workflows.study.feature_tests import FeatureTester
from weighin.workflows.study.interaction_tests import confirm_interactions
from weighin.workflows.study.model_selection import CrossValidator, ModelSelector
from weighin.workflows.study.option_checks import check_dataset_options, check_method_options
from weighin.workflows.study.request import DatasetRequest, NetworkRequest
from weighin.workflows.study.settings import collect_settings
from weighin.workflows.study.trained_study import TrainedStudy
from weighin.workflows.study.verdicts import assign_verdicts
from weighin.workflows.table_columns import TargetColumns, resolve_row_values

_MAX_PROBE_COUNT = 1000


@public_api
def study(
    data: InputData,
    target: TargetColumns,
    *,
    event: str | None = None,
    lags: int = 0,
    features: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    categorical: ColumnSelection = None,
    task: str | None = None,
    hidden: Sequence[int] | int | None = None,
    activation: str | None = None,
    estimator: ModelLike | None = None,
    cv: CrossValidator = 5,
    probes: int = 1,
    groups: RowValues | None = None,
    time: RowValues | None = None,
    by: RowValues | None = None,
    sample_weight: RowValues | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    na_values: MissingValues | None = None,
    methods: Iterable[str] | str | None = None,
    row: int | None = None,
    scoring: Scoring | None = None,
    greater_is_better: bool | None = None,
    n_repeats: int | None = None,
    feature_groups: FeatureGroups | None = None,
    output: int | str | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Report:
    """Train networks on a table by cross-fitting, and explain each on its held-out rows.

    The report has a note for every decision about the table.

    Parameters
    ----------
    data : path or frame
        A text, Excel, Parquet, Feather, JSON, Stata, SPSS or SAS file, or a frame of any library.
    target : str or int, or a list of them
        The column or columns to predict, by name or by one-based position.
    event : str, optional
        For censored survival times: the event indicator column, or ``"status=2"`` to name the
        value that marks an event.
    lags : int, default 0
        The number of previous time steps of each column to add as features, as in ``rain[t-3]``.
    task : {"classification", "regression", "counts"}, optional
        The default is the estimator's task, or is inferred from the target's values.
    features : sequence of str, optional
        Use only these columns. By default, these are excluded: constant columns, text without
        frequent values, and distinct integers under a name such as "id".
    drop : sequence of str, optional
        Exclude these columns.
    categorical : sequence of str, optional
        Numeric columns that contain category codes.
    hidden : int or sequence of int, optional
        The sizes of the hidden layers. The default is (64, 32), unless a smaller model has a lower
        held-out loss.
    activation : str, optional
        The activation of the hidden layers. The default is ReLU, or tanh for a small network.
    probes : int, default 1
        The number of random control columns to add.
    groups : str, array-like or False, optional
        A column name, or a label per row. Rows with the same label stay in one fold. By default,
        repeated measures and spatial autocorrelation are detected; False disables that.
    time : str, array-like or False, optional
        A column name, or a time per row, to make the folds contiguous time blocks. By default,
        a time series is detected; False disables that.
    sample_weight : str or array-like, optional
        A column name, or a weight per row, which applies to training and to scoring.
    sheet : str, optional
        The sheet of a workbook. The default is the largest.
    encoding : str, optional
        The encoding of a text file that is neither Unicode nor Windows-1252, such as "cp1251".
    na_values : str, number, list or dict, optional
        The values that denote a missing value, such as -999. A dict maps a column, or None for
        every column, to its values. An empty list confirms that suspected codes are real values.
    methods : sequence of str, optional
        The methods to run: those of `explain`, and "drop_column".
    row : int, optional
        The zero-based index of a row to explain with Shapley values, in `report.attributions`.

    Returns
    -------
    Report
        The report of `explain`, with the features' `verdicts` and the trained `models`.

    Examples
    --------
    >>> import numpy as np, pandas as pd, weighin as wi
    >>> table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["a", "b"])
    >>> report = wi.study(table.assign(y=np.sin(2 * table.a) + table.b / 3), "y")
    >>> report["permutation"].ranking, report.verdicts
    (('a', 'b', 'random'), {'a': 'yes', 'b': 'yes'})
    """
    options = Options.from_arguments(locals(), probes=None, groups=None, time=None, lags=False)
    requested_methods = parse_method_names(methods)
    check_method_options(requested_methods, options, row)
    network = NetworkRequest.from_arguments(hidden, activation, estimator)
    check_integer("probes", probes, 0, _MAX_PROBE_COUNT)
    request = DatasetRequest(
        target=target,
        event=event,
        features=features,
        drop=drop,
        task=task,
        estimator=estimator,
        lag_count=lags,
        groups=groups,
        time=time,
    )
    request.validate(options)

    table = declare_missing_values(read_table(data, sheet, encoding), na_values)
    dataset = build_dataset(table, request, options)
    row_index = map_row_index(row, dataset.row_mask)
    X = add_probes(dataset.X, probes, random_state=options.seed)
    options = _resolve_options(options, table, dataset, list(X.columns[dataset.X.shape[1] :]))
    check_dataset_options(dataset, requested_methods, options)
    with attach_partial_result(lambda error: None):  # that of a screening step is not a report
        selection = ModelSelector(dataset, X, options, cv, network, estimator, lags).select_model()
    trained = TrainedStudy(dataset, X, options, selection)

    def annotate_report(report: Report) -> Report:
        notes = (
            *dataset.notes,
            *trained.describe_outliers(table.frame.index[dataset.row_mask]),
            *trained.compare_with_linear_baseline(),
            *report.notes,
        )
        source = {"data": Path(data).name} if isinstance(data, str | PathLike) else {}
        settings = {**source, **collect_settings(trained, lags, estimator), **report.settings}
        report = restore_row_indices(report, dataset.row_mask)
        return replace(report, notes=notes, settings=settings)

    return transform_result(
        lambda: _explain_models(trained, requested_methods, row_index), annotate_report
    )


def _resolve_options(
    options: Options, table: RawTable, dataset: StudyDataset, probe_names: list[str]
) -> Options:
    """Express the options in terms of the dataset's rows and columns."""

    def resolve_option(name: str) -> RowValues | None:
        source = getattr(options, name)
        if source is None:
            return None
        return resolve_row_values(table, source, name)[dataset.row_mask].reset_index(drop=True)

    times, feature_groups = dataset.dependence.times, options.feature_groups
    if isinstance(feature_groups, Mapping):
        feature_groups = {
            name: _expand_lags(members, dataset) for name, members in feature_groups.items()
        }
    return replace(
        options,
        sample_weight=resolve_option("sample_weight"),
        by=resolve_option("by"),
        groups=dataset.dependence.groups,
        time=None if times is None else times.reset_index(drop=True),
        probes=probe_names,
        categorical=None,  # those columns have a categorical dtype by now
        feature_groups=feature_groups,
    )


def _expand_lags(members: Any, dataset: StudyDataset) -> list[str | int]:
    names = [members] if isinstance(members, str) or not np.iterable(members) else members
    return [column for name in names for column in dataset.lag_columns.get(name, [name])]


def _explain_models(
    trained: TrainedStudy, requested_methods: tuple[str, ...] | None, row_index: int | None
) -> Report:
    contexts = trained.prepare_contexts()
    # The partial result of a test is not a report.
    with limit_blas_threads(), attach_partial_result(lambda error: None):
        tester = FeatureTester(contexts, trained.dataset, trained.selection)
        verdicts = assign_verdicts(tester, trained.permute_jointly)

    def add_verdicts(result: Importance) -> Importance:
        if result.pairs:
            return confirm_interactions(result, tester)
        return replace(result, verdicts=verdicts.labels, verdict_p_values=verdicts.p_values)

    def add_study_fields(report: Report) -> Report:
        return replace(
            report,
            results=tuple(map(trained.correct_constant_baseline, report.results)),
            clusters=verdicts.significant_clusters,
            models=tuple(model for fit in trained.reported_cross_fits for model in fit.models),
            settings={**report.settings, "tests": tester.regime.value},
        )

    first_context, *repeats = contexts[: len(trained.reported_cross_fits)]
    return transform_result(
        lambda: build_report(first_context, requested_methods, row_index, repeats, add_verdicts),
        add_study_fields,
    )
