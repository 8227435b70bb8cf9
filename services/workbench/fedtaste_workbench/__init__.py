"""The workbench: simulations, studies and the use of a trained model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedtaste.clip.model import Model, load
    from fedtaste_workbench.simulation import simulate

__all__ = ["Model", "load", "simulate"]

_HOMES = {
    "Model": "fedtaste.clip.model",
    "load": "fedtaste.clip.model",
    "simulate": "fedtaste_workbench.simulation",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, since the command line lives in this package and must start fast."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
