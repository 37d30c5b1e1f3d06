"""The bench where any controller meets any plant. Importing it registers the plants with Gymnasium."""

from importlib import import_module
from typing import Any

import nncontrol_envs  # noqa: F401

__version__ = "0.1.0"

# Loaded on first use, so that importing the package does not wait for SciPy, Numba or scikit-learn.
_HOMES = {
    "NNControlError": "core.errors",
    "NotApplicableError": "core.errors",
    "GRNN": "networks.grnn",
    "BSNN": "networks.bsnn",
    "BSRNN": "networks.bsrnn",
    "read_log": "identification.logs",
    "identify": "identification.identify",
    "save": "storage",
    "load": "storage",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nncontrol' has no attribute {name!r}")
    return getattr(import_module(f"nncontrol.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
