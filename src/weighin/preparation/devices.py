"""Decide on which device a model runs."""

from collections.abc import Sequence

from weighin.core.errors import WeighinError, import_optional
from weighin.core.option_names import format_option
from weighin.evaluation.backend import Backend
from weighin.models.base import ModelAdapter
from weighin.models.capabilities import SupportsDevice
from weighin.preparation.argument_types import Device

_HOST = "cpu"  # with an index, as in "cpu:0", it selects the PyTorch back end


def place_models(adapters: Sequence[ModelAdapter], requested: Device | None) -> str | None:
    """Move PyTorch modules to `requested`. Return the device of the PyTorch back end, if any."""
    modules = [m for adapter in adapters if (m := adapter.get_capability(SupportsDevice))]
    device = str(requested) if requested is not None else modules[0].device if modules else _HOST
    if device != _HOST:
        import_optional("torch", format_option("device"))
        from weighin.backends.torch.devices import check_device

        try:
            check_device(device)
        except WeighinError:
            if requested is None:  # Apple's GPUs lack float64, but the module can still run there
                return None
            raise
    for module in modules if requested is not None else ():
        module.move_to_device(device)
    return None if device == _HOST else device


def check_device_is_used(backend: Backend, requested: Device | None) -> None:
    model = backend.model
    has_module = model.adapter.get_capability(SupportsDevice) is not None
    if (
        requested is not None
        and model.settings.device
        and not (backend.device_limits or has_module)
    ):
        raise WeighinError(
            f"{format_option('device')} applies to traced networks and PyTorch modules, but this "
            f"model runs in its own framework, because {model.black_box_reason}. Omit the option.",
            code="device_not_applicable",
        )
