"""The output scale on which feature effects are compared with their sum."""

from dataclasses import dataclass, replace

import numpy as np

from weighin.core.target_types import OutputKind, TargetType
from weighin.evaluation.rounding import RoundingBound
from weighin.methods.perturbation.pair_estimator import count_auxiliary_rows
from weighin.metrics.links import OutputLink, concatenate_links
from weighin.metrics.output_spec import OutputSpec
from weighin.models.bound_model import BoundModel
from weighin.preparation.context import AnalysisContext
from weighin.stats.weighted import compute_weighted_std

_SCALE_ROW_COUNT = 500
_MAX_ZERO_PROBABILITY_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class AdditiveScale:
    """Classifiers are measured on logits, because a sigmoid alone makes features interact."""

    name: str
    link: OutputLink
    rounding: RoundingBound
    variance: float  # of the linked predictions, averaged over outputs


def choose_additive_scale(context: AnalysisContext) -> AdditiveScale:
    spec, model = context.output_spec, context.model
    if spec.has_sigmoid_output:  # without `y`, it would be read as probabilities
        spec = replace(
            spec, target_type=TargetType.MULTILABEL, output_kind=OutputKind.PROBABILITIES
        )
    if context.ensemble_members and spec.is_classification:
        spec = replace(spec, output_kind=OutputKind.PROBABILITIES)
    rows = context.draw_subsample("scale", count_auxiliary_rows(context, _SCALE_ROW_COUNT))
    outputs = context.backend.predict_outputs(rows.table, rows.row_indices).reshape(len(rows), -1)
    output_epsilon = float(np.finfo(outputs.dtype if outputs.dtype.kind == "f" else float).eps)
    outputs = outputs.astype(np.float64)
    is_log_linear = _has_exponential_output(model)
    heads = (spec,) if context.ensemble_members else spec.heads
    links, is_log_odds, has_logits = [], [], False
    for head in heads:
        # A tree's probabilities of exactly 0 have no logit.
        uses_logits = head.is_classification and (
            _is_smooth(model) or (head.link(outputs) == 0).mean() < _MAX_ZERO_PROBABILITY_FRACTION
        )
        has_logits |= uses_logits
        link = head.logit_link if uses_logits else head.log_link if is_log_linear else head.link
        links.append(link)
        has_one_probability = (
            head.target_type != TargetType.MULTICLASS and head.output_kind != OutputKind.LOGITS
        )
        is_log_odds += [uses_logits and has_one_probability] * link(outputs).shape[1]
    link = concatenate_links(links)
    predictions = link(outputs)
    members = context.ensemble_members or (context,)
    rounding = RoundingBound(
        output_means=predictions.mean(axis=0),
        output_stds=predictions.std(axis=0),
        model_epsilon=max(_get_epsilon(member.model, output_epsilon) for member in members),
        output_epsilon=output_epsilon,
        has_recovered_logits=has_logits and any(map(_returns_probabilities, heads)),
        is_recovered_log_odds=np.array(is_log_odds),
    )
    if is_log_linear:
        name = "logarithm of the prediction"
    elif has_logits:
        name = "logit"
    else:
        name = spec.scale_name
    variance = float(np.mean(compute_weighted_std(predictions, rows.weights) ** 2))
    return AdditiveScale(name, link, rounding, variance)


def _returns_probabilities(head: OutputSpec) -> bool:
    return head.is_classification and head.output_kind != OutputKind.LOGITS


def _is_smooth(model: BoundModel) -> bool:
    return model.adapter.is_neural or model.structure.network is not None


def _has_exponential_output(model: BoundModel) -> bool:
    network = model.structure.network
    return bool(
        network and network.final_activation == "exp" and not model.adapter.output_transform
    )


def _get_epsilon(model: BoundModel, output_epsilon: float) -> float:
    network = model.structure.network
    epsilon = float(np.finfo(network.dtype).eps) if network else output_epsilon
    return max(epsilon, model.epsilon)
