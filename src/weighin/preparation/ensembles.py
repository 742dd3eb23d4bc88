"""Combine a list of models into an ensemble, whose mean prediction is explained."""

from collections.abc import Sequence
from dataclasses import replace

from weighin.backends.composite import EnsembleMember, create_ensemble_backend
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.metrics.objective import Objective
from weighin.metrics.output_spec import OutputSpec, Response
from weighin.preparation.prepared_model import PreparedModel


def build_ensemble(members: Sequence[PreparedModel]) -> PreparedModel:
    _check_members_compatible(members)
    first = members[0]
    if not first.has_data:
        return replace(first, ensemble_members=tuple(members))
    objective = None if first.objective is None else _adapt_objective(first.objective)
    backends = [EnsembleMember(member.backend, member.member_link) for member in members]
    note = Note(f"The mean prediction of {len(members)} models is explained.", code="ensemble_mean")
    member_notes = dict.fromkeys(note for member in members for note in member.notes)
    return replace(
        first,
        backend=create_ensemble_backend(backends, first.sample.table, first.features),
        output_spec=_mark_as_linked(first.output_spec),
        objective=objective,
        notes=(note, *member_notes),
        ensemble_members=tuple(members),
    )


def _check_members_compatible(members: Sequence[PreparedModel]) -> None:
    if not members:
        raise WeighinError("The list of models is empty.", code="empty_ensemble")
    signatures = {
        (member.features.names, member.output_spec.target_type, member.output_spec.output_names)
        for member in members
    }
    if len(signatures) > 1:
        raise WeighinError(
            "The models in the list differ in their features, outputs or classes. Without y, "
            "logits are interpreted as regression values: append a softmax or sigmoid to a model "
            "that returns them.",
            code="incompatible_ensemble_members",
        )


def _adapt_objective(objective: Objective) -> Objective:
    if objective.output_spec.response == Response.OUTPUTS:
        raise WeighinError(
            "An ensemble predicts a mean of probabilities, which this framework loss may not "
            "accept. Pass scoring as a metric name or a function.",
            code="ensemble_with_framework_loss",
        )
    return replace(objective, output_spec=_mark_as_linked(objective.output_spec))


def _mark_as_linked(spec: OutputSpec) -> OutputSpec:
    return replace(spec, response=Response.LINKED, column_range=None)
