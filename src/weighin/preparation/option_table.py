"""The table of shared parameters, which supplies their validation and their documentation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from numbers import Real
from textwrap import fill
from typing import Any

from weighin.core.errors import WeighinError
from weighin.core.parallel import resolve_thread_count
from weighin.core.target_types import OutputKind
from weighin.core.validation import check_choice, check_integer, check_non_negative
from weighin.metrics.scoring import validate_scoring

_MAX_REPEAT_COUNT = 10_000
_DOCSTRING_WIDTH = 96


@dataclass(frozen=True)
class OptionSpec:
    name: str
    default: Any  # `Parameter.empty` for a required parameter
    type_text: str  # without braces, whose first element parsers take as the default
    description: str
    # Called on any value but `None`. Checks that depend on the data run during preparation.
    validator: Callable[[Any], object] | None = None

    def format_docstring_entry(self) -> str:
        """Return the entry in the NumPy docstring format."""
        description = fill(
            self.description,
            _DOCSTRING_WIDTH,
            initial_indent="    ",
            subsequent_indent="    ",
            break_on_hyphens=False,
        )
        return f"{self.name} : {self.type_text}\n{description}\n"


def _validate_padding(padding: object) -> None:
    if padding is True or not isinstance(padding, Real):
        raise WeighinError(
            f"padding must be the padding value, or False; got {padding!r}.", code="invalid_padding"
        )


_SPECS = (
    OptionSpec(
        "model",
        Parameter.empty,
        "model or callable",
        "A fitted Keras, PyTorch, scikit-learn or ONNX model, a `Network`, or a function of `X`. "
        "A list of models is an ensemble, whose mean prediction is explained.",
    ),
    OptionSpec(
        "X",
        Parameter.empty,
        "array, frame, tensor, or list or dict of those",
        "Input of shape (rows, features) or (rows, steps, variables); a Dask frame or array; or a "
        "DataLoader, Dataset or tf.data.Dataset, which may also contain `y`. Verdicts are valid "
        "only on a held-out set.",
    ),
    OptionSpec(
        "y",
        None,
        "array-like",
        "The true target of each row: values, labels, one column per output, or a dict keyed by "
        "the names of the model's heads. With a Dask frame, it may be a column name.",
    ),
    OptionSpec(
        "estimator",
        None,
        "estimator or None",
        "Any estimator that scikit-learn can clone, or None for weighin's built-in network.",
    ),
    OptionSpec(
        "cv",
        5,
        "int or splitter, default 5",
        "The number of folds, or a scikit-learn splitter that holds out each row exactly once.",
    ),
    OptionSpec(
        "task",
        None,
        '"classification" or "regression", optional',
        "By default, the estimator's task. Without an estimator, the task is classification if "
        "the target is text, has two values, or contains integers and has either a name such as "
        '"class" or a classification metric.',
    ),
    OptionSpec(
        "scoring",
        None,
        "str, scorer or callable, optional",
        "The metric: a scikit-learn scorer or its name, a function ``loss(y_true, prediction)`` "
        "that returns a scalar or one value per row, or a PyTorch or Keras loss or metric. The "
        "default is log loss for classification, and squared error for regression, or "
        "Poisson deviance for a count target in `study`.",
        validate_scoring,
    ),
    OptionSpec(
        "greater_is_better",
        None,
        "bool, optional",
        "Whether a higher value of a `scoring` function is better. By default, this is inferred by "
        "comparing the score of the predictions with that of permuted predictions. It cannot be "
        "combined with a scorer or a metric name.",
        partial(check_choice, "greater_is_better", allowed=(True, False)),
    ),
    OptionSpec(
        "n_repeats",
        None,
        "int, optional",
        "The number of times that each feature is permuted or resampled, up to 10,000. The default "
        "is 20 for up to 5,000 rows, and decreases to 5 above 10,000 rows.",
        partial(check_integer, "n_repeats", maximum=_MAX_REPEAT_COUNT),
    ),
    OptionSpec(
        "budget",
        None,
        "int, optional",
        "The most rows that the model may predict, including checks. It is never exceeded, and a "
        "budget that is too small raises an error that gives the minimum.",
        partial(check_integer, "budget"),
    ),
    OptionSpec(
        "timeout",
        None,
        "float, optional",
        "The number of seconds after which to return the estimate so far.",
        partial(check_non_negative, "timeout"),
    ),
    OptionSpec(
        "tolerance",
        None,
        "float, optional",
        "Sampling stops when every Monte Carlo error is below this fraction of the largest value.",
        partial(check_non_negative, "tolerance"),
    ),
    OptionSpec(
        "top_k",
        None,
        "int, optional",
        "Sample only while it is undecided which features are among the k most important. The "
        "values of features that are decided early are less precise.",
        partial(check_integer, "top_k"),
    ),
    OptionSpec(
        "sample_weight",
        None,
        "array-like, optional",
        "A non-negative weight for each row, or a column name of a Dask frame. A weight of 2 gives "
        "the same estimate as two copies of the row. If weighin trains the models, the weights "
        "also apply to training.",
    ),
    OptionSpec(
        "groups",
        None,
        "array-like or False, optional",
        "A group label for each row, such as a patient ID, or a column name of a Dask frame. "
        "Confidence intervals treat the rows of a group as dependent, and cross-validation keeps "
        "them in one fold. By default, duplicate rows form groups; False disables that. It cannot "
        "be combined with `time`.",
    ),
    OptionSpec(
        "time",
        None,
        "array-like or False, optional",
        "A timestamp for each row, or a column name of a Dask frame. Confidence intervals treat "
        "the rows of a contiguous time block as dependent, and an integer `cv` gives contiguous "
        "folds. By default, the row order is used if consecutive rows are dependent; False "
        "disables that. It cannot be combined with `groups`.",
    ),
    OptionSpec(
        "by",
        None,
        "str or array-like, optional",
        "A column name, or a label for each row, with 2 to 30 distinct labels. The `segments` of "
        "each result then contain a separate result for each label. Dates are binned into calendar "
        "periods, and numeric columns with more than 30 distinct values into quartiles.",
    ),
    OptionSpec(
        "feature_names",
        None,
        "sequence of str, optional",
        "One name per column, or per variable of 3-D input. The default is a frame's column names, "
        "or else the names that the model stores, or else x0, x1, and so on. A frame's column "
        "names in another order reorder its columns for the model.",
    ),
    OptionSpec(
        "feature_groups",
        None,
        "dict, optional",
        "Maps a feature name to a list of columns, by name or index, that are treated jointly as "
        "that feature. One-hot columns in the data are grouped automatically, unless this is "
        "``{}``.",
    ),
    OptionSpec(
        "feature_axis",
        None,
        "1 or 2, optional",
        "The axis of the variables in 3-D input: 1 for (rows, variables, steps), or 2 for (rows, "
        "steps, variables). By default, it is inferred from `feature_names` or the model, and is "
        "otherwise 2.",
    ),
    OptionSpec(
        "lags",
        False,
        "bool, default False",
        "For 3-D input, whether each combination of variable and step is a separate feature. By "
        "default, all steps of a variable are one feature.",
    ),
    OptionSpec(
        "padding",
        None,
        "float or False, optional",
        "For 3-D input, the value that fills padded steps, which are neither perturbed nor scored. "
        "False treats every step as data. The default is the value that the model declares or "
        "demonstrably ignores.",
        _validate_padding,
    ),
    OptionSpec(
        "categorical",
        None,
        "sequence of str or int, optional",
        "The numeric columns, by name or index, that contain unordered category codes. The inputs "
        "of embeddings and of a pipeline's encoders are detected automatically.",
    ),
    OptionSpec(
        "preprocess",
        None,
        "transformer or callable, optional",
        "The fitted transformer, or function, that maps raw `X` to the model's input. The results "
        "then refer to the raw columns.",
    ),
    OptionSpec(
        "probes",
        None,
        "sequence of str or int, optional",
        "The columns of random noise, by name or index, that the model was trained with as "
        "controls. See `add_probes`.",
    ),
    OptionSpec(
        "output",
        None,
        "str or int, optional",
        "One head, output or class to explain, by name or else by index. For a class of a "
        "multiclass model, a metric such as log loss is computed on the rows of that class, and "
        "one such as ROC AUC on that class against the rest.",
    ),
    OptionSpec(
        "output_kind",
        None,
        '"values", "logits", "probabilities" or "log_probabilities", optional',
        "The meaning of the model's outputs. By default, the model declares it, or it is inferred "
        "from the outputs and `y`.",
        partial(check_choice, "output_kind", allowed=[kind.value for kind in OutputKind]),
    ),
    OptionSpec(
        "batch_size",
        None,
        "int, optional",
        "The maximum number of rows per call of a black box, which is a model that runs in its own "
        "framework. By default, it is chosen automatically.",
        partial(check_integer, "batch_size"),
    ),
    OptionSpec(
        "device",
        None,
        "str or torch.device, optional",
        'Where a traced network or a PyTorch module runs, such as "cuda" or "cpu". The default is '
        "the device of the model's parameters.",
    ),
    OptionSpec(
        "random_state",
        0,
        "int, Generator or None, default 0",
        "The seed of all random sampling. The same seed gives the same result with any `n_jobs`. "
        "None draws a new seed on each call.",
    ),
    OptionSpec(
        "n_jobs",
        None,
        "int, optional",
        "The number of threads for evaluation and training; -1 means all cores. The default is "
        "all cores, except that a black box is called from one thread.",
        resolve_thread_count,
    ),
    OptionSpec(
        "progress",
        None,
        "bool, optional",
        "Whether to show a progress bar on standard error. By default, it appears for slow "
        "computations on a terminal.",
    ),
)
OPTION_SPECS = {spec.name: spec for spec in _SPECS}
