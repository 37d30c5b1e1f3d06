"""The general regression neural network. Its kernels can be imported without waiting for scikit-learn."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nncontrol.networks.grnn.estimator import GRNN

_HOMES = {"GRNN": "estimator"}
__all__ = ["GRNN"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
