"""B-spline bases, maps and recurrences, and the least squares that fit them."""

from nncontrol.networks.splines.basis import Axis, Basis, additive_basis, span_of, tensor_basis
from nncontrol.networks.splines.free_run import FreeRunError, penalty_matrix, refine, solve, spread
from nncontrol.networks.splines.least_squares import NormalEquations, levenberg_marquardt, row_blocks
from nncontrol.networks.splines.recurrence import Lags, Recording, Recurrence
from nncontrol.networks.splines.spline_map import SplineMap, fit_map, regression

__all__ = [
    "Axis",
    "Basis",
    "FreeRunError",
    "Lags",
    "NormalEquations",
    "Recording",
    "Recurrence",
    "SplineMap",
    "additive_basis",
    "fit_map",
    "levenberg_marquardt",
    "penalty_matrix",
    "refine",
    "regression",
    "row_blocks",
    "solve",
    "span_of",
    "spread",
    "tensor_basis",
]
