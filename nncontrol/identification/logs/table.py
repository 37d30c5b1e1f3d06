"""What every reader returns: named columns of cells, which become numbers when they are asked for."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nncontrol.core.arrays import Array
from nncontrol.core.errors import NNControlError, unknown_name

MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000

Column = str | int

_EMPTY = ["", "nan", "na", "n/a", "#n/a", "null", "none"]
_UNIT_SUFFIX = re.compile(r"\s*[(\[/]\s*([^()\[\]]*?)\s*[)\]]?\s*$")
# "1,234" is a thousand to some and one and a bit to others.
THOUSANDS_OR_DECIMAL = r"[-+]?[1-9]\d{0,2},\d{3}"


def plain(name: object) -> str:
    """A column's name without letter case, spaces or underscores."""
    return re.sub(r"[\s_]+", "", str(name)).casefold()


def split_unit(name: str) -> tuple[str, str]:
    """``"Time (ms)"`` as ``("Time", "ms")``."""
    match = _UNIT_SUFFIX.search(name)
    return (name[: match.start()], match[1]) if match else (name, "")


def check_size(source: str, size: float, limit: int, unit: str) -> None:
    """Refuse what is past a limit, before reading it."""
    if size > limit:
        raise NNControlError(
            f"{source} holds {size:,.0f} {unit} and the limit is {limit:,}; export fewer columns or a shorter stretch"
        )


@dataclass(frozen=True)
class Table:
    """Cells by column position, indexed by the row number that the user sees in the file."""

    source: str
    cells: pd.DataFrame
    names: list[str]
    units: dict[int, str] = field(default_factory=dict)
    decimal_comma: bool = False
    notes: tuple[str, ...] = ()

    def find(self, column: Column) -> int:
        """The position of a column given by its name, or by its number counted from 1."""
        wanted = str(column).strip()
        for spelling in (str, plain, lambda name: plain(split_unit(name)[0])):
            found = [i for i, name in enumerate(self.names) if name and spelling(name) == spelling(wanted)]
            if len(found) > 1:
                raise NNControlError(
                    f"{self.source}: {wanted!r} could be column {' or '.join(str(i + 1) for i in found)}; "
                    "give the column's number or rename it"
                )
            if found:
                return found[0]
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        error = unknown_name("column", wanted, filter(None, self.names))
        raise NNControlError(f"{self.source}: {error} (or give a column's number, counted from 1)")

    def name(self, position: int) -> str:
        """A column's name, or its number where it has none."""
        return self.names[position] or str(position + 1)

    def where(self, row: int, position: int) -> str:
        """The place of a cell, for a message. ``row`` counts the rows of data from 0."""
        return f"{self.source}, row {self.cells.index[row]}, column {self.name(position)!r}"

    def text(self, position: int) -> pd.Series:
        """A column as trimmed text, with NaN for empty cells."""
        text = self.cells[position].astype("string").str.strip()
        return text.mask(text.str.lower().isin(_EMPTY))

    def numbers(self, position: int) -> Array:
        """A column as numbers, with NaN for empty cells. Text and infinity are refused."""
        cells = self.cells[position]
        numeric = pd.api.types.is_numeric_dtype(cells)
        values = cells.to_numpy(dtype=float) if numeric else self._parse(position)
        if np.isinf(values).any():
            row = int(np.isinf(values).argmax())
            raise NNControlError(f"{self.where(row, position)} is infinite; correct the cell or leave it empty")
        return values

    def _parse(self, position: int) -> Array:
        written = self.text(position)
        text = written.str.replace("−", "-")
        commas = text[text.str.contains(",", na=False)]
        points = text.str.contains(".", regex=False, na=False)
        if self.decimal_comma or not (points.any() or commas.str.fullmatch(THOUSANDS_OR_DECIMAL).all()):
            text = text.mask(points, "?").str.replace(",", ".")
        wrong = (pd.to_numeric(text, errors="coerce").isna() & written.notna()).to_numpy()
        if wrong.any():
            row = int(wrong.argmax())
            cell = written.iloc[row]
            remedy = "correct the cell or leave it empty"
            if re.fullmatch(r"[-+\d\s.,']+", cell) and re.search(r"[\s.,']", cell):
                remedy = "save the numbers with one decimal mark, best a point, and no thousands separator"
            raise NNControlError(f"{self.where(row, position)}: cannot read {cell!r:.40} as a number; {remedy}")
        return np.array(text.fillna("nan").to_numpy(dtype=object), dtype=float)
