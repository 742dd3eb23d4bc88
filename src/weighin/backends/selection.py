"""Choose the fastest back end that can evaluate a model."""

from collections.abc import Sequence

from weighin.backends.black_box.backend import BlackBoxBackend
from weighin.backends.composite import FoldBackend
from weighin.backends.numba.backend import NumbaBackend
from weighin.core.prediction_meter import get_meter
from weighin.data.features import FeatureSet
from weighin.data.table import Table
from weighin.evaluation.backend import Backend
from weighin.models.bound_model import BoundModel
from weighin.models.configuration import ConfiguredModel
from weighin.models.padding import Padding
from weighin.models.verification import bind_verified_model


def select_backend(model: BoundModel, table: Table) -> Backend:
    """Return the back end for a model that is bound to `table`."""
    network = model.network if model.padding is None else None
    if model.settings.device is None or (network is None and not model.can_run_on_device):
        return BlackBoxBackend(model) if network is None else NumbaBackend(model, network)
    from weighin.backends.torch.backend import DeviceBlackBoxBackend, DeviceNetworkBackend

    if network is None:
        return DeviceBlackBoxBackend(model)
    backend = DeviceNetworkBackend(model, network)
    needs_no_pass = model.deferred_verification is None or get_meter().has_limits
    return backend if needs_no_pass else backend.verify_all_rows(table)


def create_backend(
    models: Sequence[ConfiguredModel],
    table: Table,
    features: FeatureSet,
    padding: Padding | None = None,
    verified_row_count: int = 0,
    n_jobs: int | None = 1,
) -> Backend:
    """Bind each fold's model to `table`, verify it, and return the back end for all of them."""
    backends = [
        select_backend(
            bind_verified_model(model, table, features, padding, verified_row_count, n_jobs), table
        )
        for model in models
    ]
    return backends[0] if len(backends) == 1 else FoldBackend(backends)
