"""The general regression neural network. Its kernels can be imported without waiting for scikit-learn."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nncontrol.networks.grnn.estimator import GRNN
    from nncontrol.networks.grnn.reduction import Reduction, shrink_by_growth, shrink_by_kmeans, shrink_by_pca

__all__ = ["GRNN", "Reduction", "shrink_by_growth", "shrink_by_kmeans", "shrink_by_pca"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".estimator" if name == "GRNN" else ".reduction", __name__), name)
