"""Finding a table's time column and reading it in seconds."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from nncontrol.core.arrays import Array
from nncontrol.core.errors import NNControlError
from nncontrol.identification.logs.table import Table, plain, split_unit

_SECONDS = {
    name: seconds
    for seconds, names in {
        1e-9: "ns nsec nanosecond nanoseconds nanos",
        1e-6: "us μs usec microsecond microseconds micros",
        1e-3: "ms msec millisecond milliseconds millis",
        1.0: "s sec secs second seconds",
        60.0: "min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days",
    }.items()
    for name in names.split()
}
_UNITS = "ns, us, ms, s, min, h or d"
_TIME = "timestamps?|datetime|elapsedtime|elapsed|time|zeit"
_CLOCK_FACE = r"\d+:\d\d:\d\d(?:[.,]\d+)?"


def find_time(table: Table, signals: list[int]) -> int | None:
    """The position of the time column: by its name, or else the column that holds date-times."""
    free = [i for i in range(len(table.names)) if i not in signals and table.cells[i].count() > 1]
    names = {i: plain(split_unit(table.names[i])[0].rpartition(".")[2] or table.names[i]) for i in free}
    units = "|".join(_SECONDS)
    long_units = "|".join(unit for unit in _SECONDS if len(unit) > 4)
    for pattern in (f"({_TIME})(boot)?({units})?", f"t({units})?|{long_units}|date", f"({_TIME}).*"):
        for position, name in names.items():
            if re.fullmatch(pattern, name):
                return position
    return next((i for i in free if re.search(r"\d:\d\d|^\d{4}-\d\d-\d\d", _first_cell(table, i))), None)


def stated_period(table: Table) -> float | None:
    """The lone value of a column or variable named ``Ts`` or ``dt``."""
    for position, name in enumerate(table.names):
        if plain(name) in ("ts", "dt", "sampletime") and table.cells[position].count() == 1:
            return float(np.nanmax(table.numbers(position)))
    return None


def read_seconds(table: Table, position: int, unit: str | None, dt: float | None) -> tuple[Array, list[str]]:
    """The time column in seconds, with NaN for empty cells, and notes on what was assumed."""
    if re.search(r"\d:\d\d|\d[-/. ](\d+|[A-Za-z]{3,9})[-/. ]\d", _first_cell(table, position)):
        return _read_dates(table, position), []
    values = table.numbers(position)
    start = values[np.isfinite(values)][0]
    values = values - start  # before scaling, which would cost an epoch's digits
    if unit is not None:
        if plain(unit) not in _SECONDS:
            raise NNControlError(f"unknown time unit {unit!r}; give {_UNITS}")
        return values * _SECONDS[plain(unit)], []

    name = table.name(position)
    stem, written = split_unit(name)
    stem = plain(stem.rpartition(".")[2])
    suffix = stem if stem in _SECONDS else re.sub(f"^({_TIME}|date|t)(boot)?", "", stem)
    written = plain(written or suffix or table.units.get(position, "")).strip("-")
    if written in _SECONDS:
        return values * _SECONDS[written], []
    steps = np.diff(values[np.isfinite(values)])
    step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0
    counts = bool(np.all(steps == np.round(steps)))
    # A bare "time" is in seconds by custom, unless it looks like a counter or a spreadsheet's days.
    days = 36526 < start < 73051 and _is_whole(step * 86400, 0.01) and not _is_whole(step * 1000, 1e-6)
    doubtful = days or (counts and (step >= 1000 or stem.startswith("timestamp")))
    if not (written or doubtful or stem == "date"):
        return values, [f"Column {name!r} names no unit and is taken as seconds."] if counts else []
    if dt is not None:
        return values * dt / step, [f"Column {name!r} has no known unit; its usual step is taken as dt."]
    raise NNControlError(
        f"{table.source}: the time unit of column {name!r} is unknown (it steps by {step:g}); "
        f"give time_unit (--time-unit) as {_UNITS}"
    )


def _is_whole(value: float, tolerance: float) -> bool:
    return abs(value - round(value)) < tolerance * max(1.0, value / 100)


def _first_cell(table: Table, position: int) -> str:
    cells = table.cells[position].dropna()
    if cells.empty:
        raise NNControlError(f"{table.source}: column {table.name(position)!r} is empty; give dt in its place")
    return str(cells.iloc[0]).strip()


def _read_dates(table: Table, position: int) -> Array:
    text = table.text(position).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if re.fullmatch(_CLOCK_FACE, _first_cell(table, position)):
        dates = [i for i, name in enumerate(table.names) if plain(name) == "date" and i != position]
        if not dates:
            return _only_reading(table, position, text, [pd.to_timedelta(text, errors="coerce")])
        text = table.text(dates[0]).str.removesuffix(" 00:00:00") + " " + text
    first = text.dropna().iloc[0]
    formats = {"ISO8601"}
    if not re.match(r"\d{4}-", first):
        with warnings.catch_warnings(action="ignore"):
            orders = (False,) if re.match(r"\d{4}", first) else (False, True)
            formats = {guess_datetime_format(first, dayfirst=order) or "ISO8601" for order in orders}
    readings = [pd.to_datetime(text, format=form, errors="coerce", utc=True) for form in sorted(formats)]
    return _only_reading(table, position, text, readings)


def _only_reading(table: Table, position: int, text: pd.Series, readings: list[pd.Series]) -> Array:
    """Seconds from the start, if every way of reading all the cells agrees on them."""
    wrong = [(reading.isna() & text.notna()).to_numpy() for reading in readings]
    whole = [reading for reading, cells in zip(readings, wrong, strict=True) if not cells.any()]
    if not whole:
        row = max(int(cells.argmax()) for cells in wrong)
        raise NNControlError(
            f"{table.where(row, position)}: cannot read {text.iloc[row]!r:.40} as a time; "
            "write it like 2024-01-31 13:45:00.250"
        )
    seconds = [(times - times.dropna().iloc[0]).dt.total_seconds().to_numpy(dtype=float) for times in whole]
    if not np.array_equal(seconds[0], seconds[-1], equal_nan=True):
        row = int(np.nanargmax(seconds[0] != seconds[-1]))
        raise NNControlError(
            f"{table.where(row, position)}: {text.iloc[row]!r} could have the day or the month first; "
            "write the dates like 2024-01-31"
        )
    return seconds[0]
