"""The table of methods, which the package exports, `explain`, the command and the results read."""

from dataclasses import dataclass
from enum import Enum, auto


class Requirement(Enum):
    """The input that a method needs beyond the model. Targets and training imply data."""

    WEIGHTS = auto()
    DATA = auto()
    TARGETS = auto()
    TRAINING = auto()


@dataclass(frozen=True)
class MethodSpec:
    """A method, whose module defines the public `<name>` and `estimate_<name>(context)`."""

    name: str
    package: str  # relative to `weighin.methods`
    title: str
    requirement: Requirement
    # Describes a value. {change} is the increase or decrease in {score}.
    value_description: str
    is_fraction: bool = False
    is_ranked_by_magnitude: bool = False
    has_verdicts: bool = False
    has_repeats: bool = False
    has_intervals: bool = True
    has_feature_values: bool = True  # one importance value per feature

    @property
    def module_name(self) -> str:
        return ".".join(filter(None, ("weighin.methods", self.package, self.name)))

    @property
    def is_sampled(self) -> bool:
        """Whether the method takes `budget`, and defines `count_min_predictions_<name>`."""
        return self.requirement in (Requirement.DATA, Requirement.TARGETS)

    @property
    def row_options(self) -> tuple[str, ...]:
        """The per-row options that the method applies.

        `groups` and `time` describe the sampling error, so they require confidence intervals.
        Weight methods use the rows only to scale the weights, so they have no segments.
        """
        dependence_options = ("groups", "time") if self.has_intervals else ()
        segment_options = () if self.requirement == Requirement.WEIGHTS else ("by",)
        return ("sample_weight", *dependence_options, *segment_options)

    def applies_option(self, option: str) -> bool:
        """Return whether the method applies `scoring`, a sampling option or a per-row option."""
        if option == "scoring":
            return self.requirement in (Requirement.TARGETS, Requirement.TRAINING)
        if option in ("tolerance", "top_k"):
            return self.is_sampled and self.name != "effects"
        return self.has_repeats if option == "n_repeats" else option in self.row_options


_METHOD_SPECS = (
    MethodSpec(
        "permutation",
        "perturbation",
        "Permutation",
        Requirement.TARGETS,
        "{change} when the feature is permuted",
        has_verdicts=True,
        has_repeats=True,
    ),
    MethodSpec(
        "conditional",
        "perturbation",
        "Conditional",
        Requirement.TARGETS,
        "{change} when resampled given the other features",
        has_verdicts=True,
        has_repeats=True,
    ),
    MethodSpec(
        "sage",
        "perturbation",
        "SAGE",
        Requirement.TARGETS,
        "contribution to the improvement in {score}",
    ),
    MethodSpec(
        "drop_column",
        "",
        "Drop column",
        Requirement.TRAINING,
        "{change} when retrained without the feature",
        has_verdicts=True,
    ),
    MethodSpec(
        "sobol",
        "perturbation",
        "Sobol",
        Requirement.DATA,
        "total-effect fraction of the prediction variance",
        is_fraction=True,
        has_repeats=True,
    ),
    MethodSpec(
        "shapley",
        "perturbation",
        "Shapley",
        Requirement.DATA,
        "mean absolute contribution to the prediction",
        has_intervals=False,
    ),
    MethodSpec(
        "interactions",
        "perturbation",
        "Interactions",
        Requirement.DATA,
        "variance of the {score} due to the interaction",
        has_repeats=True,
        has_feature_values=False,
    ),
    MethodSpec(
        "sensitivity",
        "gradient",
        "Sensitivity",
        Requirement.DATA,
        "change in output per standard deviation",
    ),
    MethodSpec(
        "integrated_gradients",
        "gradient",
        "Integrated gradients",
        Requirement.DATA,
        "mean absolute contribution to the output",
    ),
    MethodSpec(
        "garson",
        "weights",
        "Garson",
        Requirement.WEIGHTS,
        "fraction of the absolute connection weights",
        has_intervals=False,
        is_fraction=True,
    ),
    MethodSpec(
        "gedeon",
        "weights",
        "Gedeon",
        Requirement.WEIGHTS,
        "fraction of the absolute connection weights",
        has_intervals=False,
        is_fraction=True,
    ),
    MethodSpec(
        "olden",
        "weights",
        "Olden",
        Requirement.WEIGHTS,
        "product of the connection weights",
        has_intervals=False,
        is_ranked_by_magnitude=True,
    ),
    MethodSpec(
        "effects",
        "perturbation",
        "Effects",
        Requirement.DATA,
        "effect on the prediction",
        has_feature_values=False,
    ),
)
METHODS = {spec.name: spec for spec in _METHOD_SPECS}
