"""CSV, TSV and whitespace tables."""

import csv
import io
import re
from pathlib import Path

import pandas as pd

from nncontrol.core.errors import NNControlError
from nncontrol.identification.logs.layout import COMMENT, TOP_ROWS, count_values, find_layout, trimmed
from nncontrol.identification.logs.table import MAX_ROWS, THOUSANDS_OR_DECIMAL, Table, check_size

_SEPARATORS = ["\t", ";", "|", ",", " "]


def read_text(path: Path) -> Table:
    """The table in a text file, whatever its separator and decimal mark."""
    # A stray byte can only be in a name or a unit, or in a cell that is then refused as text.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text[:4096]:
        raise NNControlError(f"{path.name} is not UTF-8 text; save it as 'CSV UTF-8', xlsx, MAT or ULog")
    check_size(path.name, text.count("\n"), MAX_ROWS, "rows")

    top = text.split("\n", TOP_ROWS)[:TOP_ROWS]
    comments = {i for i, line in enumerate(top) if re.match(COMMENT, line)}
    body = [line for i, line in enumerate(top) if i not in comments and re.search(r"\d", line)]
    separator = max(_SEPARATORS, key=lambda mark: _share_of_values(body[len(body) // 2 :], mark))
    rows = _rows(top, comments, separator)
    layout = find_layout(path.name, rows, comments, by_spaces=separator == " ")
    if separator == "\t" and layout.names[0] == "1":  # the names may be set apart by spaces alone
        spaced = find_layout(path.name, _rows(top, comments, " "), comments, by_spaces=True)
        if spaced.names[0] != "1":
            separator, layout = " ", spaced

    data = [row for i, row in enumerate(rows) if i >= layout.start and i not in comments]
    commas = [cell for row in data for cell in row if re.fullmatch(r"[-+−]?\d*,\d+([eE][-+]?\d+)?", cell)]
    decimal_comma = any(separator == ";" or not re.fullmatch(THOUSANDS_OR_DECIMAL, cell) for cell in commas)
    width = max(len(layout.names), *(len(_cells(line, separator)) for line in top[layout.start :])) + 1
    text = re.sub(f"(?m)^{COMMENT}.*", "", text.split("\n", layout.start)[-1])
    cells = pd.read_csv(
        io.BytesIO(("\n" * layout.start + text).encode()),  # so that the parser's line numbers are the file's
        sep=r"\s+" if separator == " " else separator,
        decimal="," if decimal_comma and separator != "," else ".",
        names=range(width),
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    cells.index += 1
    cells = cells.dropna(how="all")
    cells = _check_width(path.name, cells, len(layout.names), separator)
    return Table(path.name, cells.iloc[:, : len(layout.names)], layout.names, layout.units, decimal_comma)


def _check_width(source: str, cells: pd.DataFrame, width: int, separator: str) -> pd.DataFrame:
    """Refuse rows whose cells may have slipped into the wrong columns."""
    too_long = cells.iloc[:, width:].notna().any(axis=1)
    if too_long.any():
        raise NNControlError(
            f"{source}, row {too_long.idxmax()} has more than the table's {width} cells; "
            "correct the row, or name the extra columns"
        )
    if separator == " ":
        # A cell missing between spaces leaves no trace of which it was, so its whole row counts as empty.
        return cells[cells[width - 1].notna()].reindex(cells.index)
    return cells


def _rows(lines: list[str], comments: set[int], separator: str) -> list[list[str]]:
    bare = [line.lstrip(" \t#%/`") if i in comments else line for i, line in enumerate(lines)]
    return [_split(line, separator) for line in bare]


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = re.sub(r"(?<=\w) (?=[(\[])", "", line)  # "Time (s)" is one name
    return trimmed(_cells(line, separator))


def _share_of_values(lines: list[str], separator: str) -> float:
    """How well a separator cuts lines into numbers."""
    rows = [[cell for cell in _split(line, separator) if cell] for line in lines if separator in line]
    shares = [count_values(row) / len(row) * (1 if len(row) > 1 else 0.5) for row in rows if row]
    return sum(shares)
