"""From a file to evenly sampled inputs and outputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nncontrol.core.arrays import Array, positive
from nncontrol.core.errors import NNControlError
from nncontrol.core.files import PathLike
from nncontrol.identification.logs import ulog
from nncontrol.identification.logs.clock import find_time, read_seconds, stated_period
from nncontrol.identification.logs.formats import open_table
from nncontrol.identification.logs.table import Column, Table, plain, split_unit
from nncontrol.identification.logs.timebase import resample

Columns = Column | Sequence[Column] | None


@dataclass(frozen=True, eq=False)
class Log:
    """Evenly sampled measurements.

    Attributes
    ----------
    recordings
        A pair ``(u, y)`` of (samples, channels) arrays for each stretch without a gap.
    dt
        The sample time in seconds.
    input_names, output_names
        The columns' names as the file spells them.
    notes
        Everything that was assumed, resampled, split or left out, in sentences.
    """

    recordings: tuple[tuple[Array, Array], ...]
    dt: float
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    notes: tuple[str, ...] = ()

    @property
    def u(self) -> Any:
        """The inputs: an array, or a list of arrays if gaps split the log. ``identify`` takes either."""
        return self._signal(0)

    @property
    def y(self) -> Any:
        """The outputs, shaped like ``u``."""
        return self._signal(1)

    def _signal(self, which: int) -> Array | list[Array]:
        parts = [recording[which] for recording in self.recordings]
        return parts if len(parts) > 1 else parts[0]

    def __repr__(self) -> str:
        samples = " + ".join(str(len(u)) for u, _ in self.recordings)
        channels = f"{', '.join(self.input_names)} → {', '.join(self.output_names)}"
        return "\n  ".join([f"Log({channels}; {samples} samples at {self.dt:g} s)", *self.notes])


def read_log(
    path: PathLike,
    inputs: Columns = None,
    outputs: Columns = None,
    dt: float | None = None,
    *,
    time: Column | None = None,
    time_unit: str | None = None,
) -> Log:
    """Read a plant's inputs and outputs from a file, and put them on an even time grid.

    Parameters
    ----------
    path
        A CSV, TSV or whitespace table, an xlsx workbook, a MAT file or a PX4 ULog, of at most 500 MB and
        five million rows.
    inputs, outputs
        Column names, in any letter case and spacing, or column numbers counted from 1. By default, the
        columns named ``u``, ``u1``, ... and ``y``, ``y1``, ...; for a ULog, the rate commands and body rates.
    dt
        The sample time in seconds, for a file without a time column.
    time, time_unit
        The time column and its unit (``"ns"``, ``"us"``, ``"ms"``, ``"s"``, ``"min"``, ``"h"`` or ``"d"``),
        where its name does not tell.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "rig.csv")
    ...     rows = [f"{20 * k};{k % 2};{k},5" for k in range(50)]
    ...     _ = file.write_text("\\n".join(["Time (ms);Valve;Level", *rows]))
    ...     read_log(file, inputs=["valve"], outputs=["level"])
    Log(Valve → Level; 50 samples at 0.02 s)
    """
    dt = None if dt is None else positive(dt, "dt")
    table = open_table(path)
    if Path(path).suffix.lower() == ".ulg":
        inputs, outputs = inputs or ulog.INPUTS, outputs or ulog.OUTPUTS
    u_columns, y_columns = (
        _positions(table, inputs, "inputs", "u"),
        _positions(table, outputs, "outputs", "y"),
    )
    signals = u_columns + y_columns
    if twice := [i for i in signals if signals.count(i) > 1]:
        raise NNControlError(f"column {table.name(twice[0])!r} is given twice; name each signal once")
    values = np.column_stack([table.numbers(i) for i in signals])
    for position, column in zip(signals, values.T, strict=True):
        if np.isnan(column).all():
            raise NNControlError(f"{table.source}: column {table.name(position)!r} is empty; choose another")

    clock = find_time(table, signals) if time is None else table.find(time)
    notes: list[str] = []
    if clock is not None:
        seconds, notes = read_seconds(table, clock, time_unit, dt)
    elif dt := dt or stated_period(table):
        seconds = positive(dt, "the sample time") * np.arange(len(values), dtype=float)
    else:
        raise NNControlError(
            f"{table.source} has no time column; give the sample time as dt (--dt), "
            "or name the column with time (--time)"
        )
    sampled = resample(table.source, table.cells.index.to_numpy(), seconds, values, dt)
    for position, spread in zip(u_columns, np.ptp(np.vstack(sampled.recordings), axis=0), strict=False):
        if spread == 0:
            raise NNControlError(
                f"{table.source}: input {table.name(position)!r} is constant, so its effect cannot be learned; "
                "leave it out, or record with it varying"
            )
    split = len(u_columns)
    return Log(
        tuple((part[:, :split].copy(), part[:, split:].copy()) for part in sampled.recordings),
        sampled.dt,
        tuple(_label(table, i) for i in u_columns),
        tuple(_label(table, i) for i in y_columns),
        (*table.notes, *notes, *sampled.notes),
    )


def _label(table: Table, position: int) -> str:
    name = table.name(position)
    return f"column {name}" if name.isdecimal() else name


def _positions(table: Table, columns: Columns, role: str, letter: str) -> list[int]:
    if columns is None:
        stems = [plain(split_unit(name)[0]) for name in table.names]
        found = [i for i, stem in enumerate(stems) if re.fullmatch(rf"{letter}\d*", stem)]
    else:
        found = [table.find(column) for column in ([columns] if isinstance(columns, str | int) else columns)]
    if not found:
        raise NNControlError(
            f"{table.source}: say which columns are the {role} (--{role}); "
            f"it has {', '.join(map(table.name, range(len(table.names))))}"
        )
    return found
