"""Feature importance for neural networks, with confidence intervals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from weighin.core.method_registry import METHODS as _METHODS
from weighin.core.version import VERSION as _VERSION

__version__ = _VERSION

# Exports are imported on first use, so that `weighin --help` does not import NumPy.
_EXPORT_MODULES = {name: spec.module_name for name, spec in _METHODS.items()} | {
    "Attributions": "weighin.results.types.attributions",
    "Effects": "weighin.results.types.effects",
    "Importance": "weighin.results.types.importance",
    "Network": "weighin.network.graph",
    "Report": "weighin.results.types.report",
    "Selector": "weighin.workflows.selector",
    "WeighinError": "weighin.core.errors",
    "add_probes": "weighin.data.probes",
    "compare": "weighin.results.comparison",
    "explain": "weighin.workflows.explain",
    "load": "weighin.results.loading",
    "load_model": "weighin.io.models.loading",
    "study": "weighin.workflows.study.study",
}
__all__ = sorted(_EXPORT_MODULES)

if TYPE_CHECKING:
    from weighin.core.errors import WeighinError as WeighinError
    from weighin.data.probes import add_probes as add_probes
    from weighin.io.models.loading import load_model as load_model
    from weighin.methods.drop_column import drop_column as drop_column
    from weighin.methods.gradient.integrated_gradients import (
        integrated_gradients as integrated_gradients,
    )
    from weighin.methods.gradient.sensitivity import sensitivity as sensitivity
    from weighin.methods.perturbation.conditional import conditional as conditional
    from weighin.methods.perturbation.effects import effects as effects
    from weighin.methods.perturbation.interactions import interactions as interactions
    from weighin.methods.perturbation.permutation import permutation as permutation
    from weighin.methods.perturbation.sage import sage as sage
    from weighin.methods.perturbation.shapley import shapley as shapley
    from weighin.methods.perturbation.sobol import sobol as sobol
    from weighin.methods.weights.garson import garson as garson
    from weighin.methods.weights.gedeon import gedeon as gedeon
    from weighin.methods.weights.olden import olden as olden
    from weighin.network.graph import Network as Network
    from weighin.results.comparison import compare as compare
    from weighin.results.loading import load as load
    from weighin.results.types.attributions import Attributions as Attributions
    from weighin.results.types.effects import Effects as Effects
    from weighin.results.types.importance import Importance as Importance
    from weighin.results.types.report import Report as Report
    from weighin.workflows.explain import explain as explain
    from weighin.workflows.selector import Selector as Selector
    from weighin.workflows.study.study import study as study


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'weighin' has no attribute {name!r}")
    return getattr(import_module(_EXPORT_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
