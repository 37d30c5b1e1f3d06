"""MATLAB files up to version 7."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat, matlab, whosmat

from nncontrol.core.arrays import Array
from nncontrol.core.errors import NNControlError
from nncontrol.identification.logs.table import MAX_BYTES, MAX_ROWS, Table, check_size


def read_matlab(path: Path) -> Table:
    """A vector is a column, a matrix ``m`` gives ``m_1``, ``m_2``, ..., and a struct ``s.field``."""
    if matlab.matfile_version(str(path))[0] == 2:
        raise NNControlError(f"{path.name} is a version 7.3 MAT file; save it again with save(..., '-v7')")
    size = sum(8 * prod(shape) for _, shape, _ in whosmat(path))
    check_size(path.name, size, MAX_BYTES, "unpacked bytes")
    columns = dict(_columns("", loadmat(path, simplify_cells=True)))
    if not columns:
        raise NNControlError(f"{path.name} has no numeric arrays; save the signals as plain vectors")
    rows = max(map(len, columns.values()))
    check_size(path.name, rows, MAX_ROWS, "rows")
    check_size(path.name, 8 * rows * len(columns), 4 * MAX_BYTES, "bytes as one table")
    cells = pd.DataFrame({i: pd.Series(values) for i, values in enumerate(columns.values())})
    cells.index += 1
    return Table(path.name, cells, list(columns))


def _columns(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _columns(f"{name}.{key}" if name else key, inner)
    elif isinstance(value, np.ndarray | int | float):
        array = np.atleast_1d(value)
        if array.dtype.kind not in "biuf" or array.ndim > 2 or not array.size:
            return
        if array.ndim == 1:
            yield name, array.astype(float)
        else:
            for i, column in enumerate(array.T if len(array) >= array.shape[1] else array, start=1):
                yield f"{name}_{i}", column.astype(float)
